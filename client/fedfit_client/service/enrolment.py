"""Joining a server with a one-time invitation."""

import logging
import time
from contextlib import closing

from pydantic import ValidationError

from fedfit_client.privacy.audit import AuditLog
from fedfit_client.service.credentials import SERVER_LABEL, Credentials, Enrolment, Token
from fedfit_client.service.settings import SiteSettings
from fedfit_common.errors import FedfitError, ServerError, SettingsError, Unavailable
from fedfit_common.paths import exists
from fedfit_common.protocol.service import ENROL_PATH, Enrol, Enrolled
from fedfit_common.service.bearer import digest, new_token
from fedfit_common.service.calling import Api
from fedfit_common.service.outbound import Peer
from fedfit_common.service.retry import retrying

log = logging.getLogger(__name__)


def enrol(settings: SiteSettings, credentials: Credentials, audit: AuditLog) -> Enrolment | None:
    """The enrolment in force, after redeeming the settings' invitation if that is a new one."""
    enrolment = credentials.read().enrolment
    invitation = _invitation(settings, wait=enrolment is None)
    used = enrolment and enrolment.invitation == digest(invitation)
    if settings.server and invitation and not used:
        return _apply(settings, settings.server, invitation, credentials, audit)
    if settings.server and not enrolment:
        raise SettingsError("this site is not enrolled yet: give the operator's --invitation")
    if enrolment and settings.url not in (None, enrolment.url):
        raise SettingsError("the server knows another way to this site: ask for a new invitation")
    return enrolment


def _invitation(settings: SiteSettings, wait: bool) -> str:
    if settings.invitation or not (file := settings.invitation_file):
        return (settings.invitation or "").strip()
    if wait and not exists(file):
        log.info("waiting for the invitation", extra={"file": file})
        while not exists(file):
            time.sleep(0.1)
    return file.read_text("utf-8").strip() if exists(file) else ""


def _apply(
    settings: SiteSettings, server: str, invitation: str, credentials: Credentials, audit: AuditLog
) -> Enrolment:
    peer = Peer(server, settings.ca, settings.insecure)
    with credentials.edit() as stored:
        current = stored.enrolment
        name = current.name if current and current.server == peer.url else None
        earlier = stored.applying
        token = earlier and earlier.invitation == digest(invitation) and earlier.token
        token = token or new_token("site")
        enrolment = stored.applying = Enrolment(
            server=peer.url, url=settings.url, invitation=digest(invitation), token=token
        )
    application = Enrol(invitation=invitation, token=token, url=settings.url, enrolled_as=name)
    enrolment.name = _ask(peer, application).name
    with credentials.edit() as stored:
        stored.enrolment, stored.applying = enrolment, None
        stored.tokens.pop(SERVER_LABEL, None)
        if enrolment.url:  # the server presents the token, so its hash is enough here
            stored.tokens[SERVER_LABEL], enrolment.token = Token(sha256=digest(token)), None
        audit.append("enrolled", server=peer.url, name=enrolment.name, url=enrolment.url)
    log.info("enrolled", extra={"server": peer.url, "site": enrolment.name})
    return enrolment


def _ask(peer: Peer, application: Enrol) -> Enrolled:
    """Keeps trying while the server is away, since it may simply not have started yet."""

    def tell(cause: str) -> None:
        log.warning("cannot enrol yet, and will keep trying", extra={"cause": cause})

    try:
        with closing(Api(peer)) as api:
            call = retrying(api.call, Unavailable, tell)
            return Enrolled.model_validate(call("POST", ENROL_PATH, application.model_dump()))
    except (FedfitError, ValidationError) as error:
        raise ServerError(f"cannot enrol at {peer.url}: {error}") from None
