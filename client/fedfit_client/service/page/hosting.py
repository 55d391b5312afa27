"""Where the page listens. Nothing else of it loads until the first visit."""

import logging
import secrets
import selectors
import socket
import sys
import threading

import uvicorn

from fedfit_client.privacy.policy import Policy
from fedfit_client.service.credentials import LINK_MINUTES, Credentials
from fedfit_client.service.settings import SiteSettings
from fedfit_common.errors import SettingsError
from fedfit_common.service.serving import configure

HOST = "127.0.0.1"

log = logging.getLogger(__name__)


class Page:
    """Made before the site enrols, so that a port in use does not waste an invitation."""

    def __init__(self, settings: SiteSettings, credentials: Credentials) -> None:
        self._settings, self._credentials = settings, credentials
        try:
            self._listener = socket.create_server((HOST, settings.page_port))
        except OSError:
            port = settings.page_port
            raise SettingsError(f"cannot listen on port {port} (see --page-port)") from None
        # A browser sends a cookie to every port of a host, but only along the cookie's path.
        self._path = f"/{secrets.token_urlsafe(12)}"
        self.url = f"http://{HOST}:{self._listener.getsockname()[1]}{self._path}"

    def open(self, name: str, policy: Policy) -> None:
        """On a thread and an event loop of its own, so that no round waits for a page."""
        threading.Thread(target=self._serve, args=(name, policy), daemon=True).start()
        command = self._settings.page_command
        if sys.stdout.isatty():  # other output tends to end up in a log
            print(
                f"Steward: open this in a browser on this machine, within {LINK_MINUTES} minutes:\n"
                f"  {self._credentials.new_link()}\nFor a fresh link, run: {command}",
                flush=True,
            )
        else:
            log.info("the steward's page is ready", extra={"for_a_link_run": command})

    def _serve(self, name: str, policy: Policy) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.select()
        from fedfit_client.service.page.app import create_page
        from fedfit_client.service.page.views import Desk

        desk = Desk(name, self._settings, policy, self._credentials)
        uvicorn.Server(configure(create_page(desk, self._path), ws="none")).run([self._listener])
