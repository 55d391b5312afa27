"""Chooses the link that an enrolment calls for."""

from pathlib import Path

from fedfit_server.federation.links.base import Link
from fedfit_server.federation.links.dialled import DialledLink
from fedfit_server.federation.links.rest import RestLink


def link_to(name: str, url: str | None, token: str | None, ca: Path | None, insecure: bool) -> Link:
    return RestLink(name, url, token, ca, insecure) if url and token else DialledLink(name)
