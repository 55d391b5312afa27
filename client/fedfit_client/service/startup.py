"""Puts a site together from its settings, and serves it until it is stopped."""

import asyncio
import logging
import signal
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path

from fastapi import FastAPI
from threadpoolctl import threadpool_limits

from fedfit_client.privacy.audit import AuditLog
from fedfit_client.privacy.guards.window import exposures
from fedfit_client.privacy.policy import Policy
from fedfit_client.privacy.state import FILE, State
from fedfit_client.service.app import create_app
from fedfit_client.service.credentials import Credentials
from fedfit_client.service.dialler import dial
from fedfit_client.service.enrolment import enrol
from fedfit_client.service.page.hosting import Page
from fedfit_client.service.reloading import Sources
from fedfit_client.service.responder import Responder
from fedfit_client.service.settings import HOME, SiteSettings, site_folders
from fedfit_client.site import Site
from fedfit_common import __version__
from fedfit_common.errors import SettingsError
from fedfit_common.paths import exists
from fedfit_common.service import logs
from fedfit_common.service.bearer import digest
from fedfit_common.service.files import sole_use, write_private
from fedfit_common.service.outbound import Peer
from fedfit_common.service.serving import listen, serve

SMALL_BYTES = 64 * 2**20

log = logging.getLogger(__name__)


def run(settings: SiteSettings) -> None:
    logs.configure(settings)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # it may wait long to enrol
    policy = Policy.from_toml(settings.policy) if settings.policy else Policy()
    sources = Sources(settings.data)
    versions = {name: dataset.version for name, dataset in sources.items()}
    if settings.state.parent == HOME and not exists(settings.state):
        _check_not_renamed()
    with ExitStack() as stack:
        audit = stack.enter_context(closing(AuditLog(settings.state, settings.audit_sync)))
        stack.enter_context(sole_use(settings.state))
        credentials = Credentials(settings.state, audit)
        listener = stack.enter_context(listen(_with_port(settings, credentials)))
        page = Page(settings, credentials) if settings.page else None
        with credentials.edit() as stored:
            stored.page, stored.link = page.url if page else None, None
        enrolment = enrol(settings, credentials, audit)
        if not (settings.token or enrolment or credentials.read().tokens):
            _hand_over(credentials.create("first"), settings.state)
        name = (enrolment and enrolment.name) or settings.name
        log.info("starting", extra={"site": name, "state": settings.state.absolute()})
        site = Site(name, sources, policy=policy, state_dir=settings.state, audit=audit)
        responder = Responder(site, audit, settings)
        given = settings.token and digest(settings.token)

        def accepts(token: str) -> bool:
            return (hashed := digest(token)) == given or credentials.accepts(hashed)

        dialling = None
        if enrolment and enrolment.token:
            server = Peer(settings.server or enrolment.server, settings.ca, settings.insecure)
            dialling = partial(dial, server, enrolment.token, responder, settings.max_body_bytes)

        @asynccontextmanager
        async def lifespan(app: FastAPI) -> AsyncIterator[None]:
            audit.append("started", name=name, version=__version__, data=versions)
            task = asyncio.create_task(dialling()) if dialling else None
            yield
            if task:
                task.cancel()
                await asyncio.wait([task])
            responder.close()
            head = audit.append("stopped")
            log.info("audit log closed", extra={"entries": head.number, "hash": head.hash})

        if page:
            page.open(name, policy)
        threadpool_limits(settings.threads or (1 if _small(settings.data.values()) else None))
        serve(create_app(responder, accepts, settings.max_body_bytes, lifespan), settings, listener)


def _with_port(settings: SiteSettings, credentials: Credentials) -> SiteSettings:
    """Unless given, the port is that of the site's address. A site that dials out needs none."""
    enrolment = credentials.read().enrolment
    if "port" in settings.model_fields_set or not (settings.server or enrolment):
        return settings
    url = settings.url or (enrolment and enrolment.url)
    port = (Peer(url, insecure=True).port or settings.port) if url else 0
    return settings.model_copy(update={"port": port})


def _small(files: Iterable[Path]) -> bool:
    """On small data, BLAS threads cost more than they save. Folders and sources may be large."""
    return all(
        f.is_file() and f.suffix != ".toml" and f.stat().st_size < SMALL_BYTES for f in files
    )


def _check_not_renamed() -> None:
    """The default state folder follows the file's name, and a new one has forgotten everything.

    A later export has other contents too, so only the steward can tell it from another site's.
    """
    for folder in site_folders():
        if not exists(folder / FILE):
            continue
        with closing(State(folder)) as state:
            if any(item.replies for item in exposures(state)):
                raise SettingsError(
                    f"sums were released under {folder}. For the same patients, or a later "
                    f"export, give that as --state; for another site, a folder outside {HOME}"
                )


def _hand_over(token: str, state: Path) -> None:
    """Output that is no terminal tends to end up in a log, so there the token goes to a file."""
    if sys.stdout.isatty():
        print(f"This site's token, shown only once: {token}", flush=True)
    else:
        write_private(file := state / "first-token", token)
        log.info("made a token: pass it on, then delete its file", extra={"file": file})
