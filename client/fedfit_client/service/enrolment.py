"""Joining a server with a one-time invitation."""

import logging
import time

import httpx

from fedfit_client.privacy.audit import AuditLog
from fedfit_client.service.credentials import SERVER_LABEL, Credentials, Enrolment, Token
from fedfit_client.service.settings import SiteSettings
from fedfit_common.errors import ServerError, SettingsError, Unauthorized
from fedfit_common.protocol.service import ENROL_PATH, Enrol, Enrolled, Failure, is_transient
from fedfit_common.service.backoff import pauses
from fedfit_common.service.bearer import digest, new_token
from fedfit_common.service.outbound import Peer, bad_certificate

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
    if wait and not file.exists():
        log.info("waiting for the invitation", extra={"file": file})
        while not file.exists():
            time.sleep(0.1)
    return file.read_text("utf-8").strip() if file.exists() else ""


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
    delays, told = pauses(), ""
    with peer.client(timeout=30) as client:
        while True:
            try:
                response = client.post(ENROL_PATH, json=application.model_dump())
            except httpx.TransportError as error:
                cause = peer.explain(error)
                if bad_certificate(error):
                    raise ServerError(cause) from None
            else:
                if not is_transient(response.status_code):
                    return _outcome(peer, response)
                cause = f"{peer.url} answered HTTP {response.status_code}"
            if cause != told:
                log.warning("cannot enrol yet, and will keep trying", extra={"cause": cause})
            told = cause
            time.sleep(next(delays))


def _outcome(peer: Peer, response: httpx.Response) -> Enrolled:
    try:
        if response.is_success:
            return Enrolled.model_validate_json(response.content)
        failure = Failure.model_validate_json(response.content)
        cause = (
            "it is a site, not a server" if failure.code == Unauthorized.code else failure.message
        )
    except ValueError:
        cause = f"it answered HTTP {response.status_code}, and not as a fedfit server would"
    raise ServerError(f"cannot enrol at {peer.url}: {cause}")
