"""A server and its sites, each a process of its own on a loopback port."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedfit.remote import Client, connect
from fedfit_common.errors import ServerError
from fedfit_common.service.bearer import new_token

START_SECONDS = 180


@dataclass(frozen=True)
class Deployment:
    client: Client
    sign_in_link: str


class _Service:
    def __init__(self, name: str, arguments: list[str], token_variable: str, folder: Path) -> None:
        self.name = name
        self.token = new_token("demo")
        self._log = folder / f"{name}.log"
        # The user's own FEDFIT_ settings could point these at a real database or server.
        inherited = {
            key: value for key, value in os.environ.items() if "FEDFIT_" not in key.upper()
        }
        # The processes share the cores, so each gets one thread for its linear algebra.
        environment = {"OMP_NUM_THREADS": "1", **inherited, token_variable: self.token}
        state = ["--state", str(folder / f"{name}-state")]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "fedfit.cli.tethered", *arguments, *state],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the demo, which then stops these
            )

    def url(self) -> str:
        """Waits until the service has logged where it listens."""
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            if found := re.search(rb'"listening", "url": "(.+?)"', self._log.read_bytes()):
                return found[1].decode()
            time.sleep(0.05)
        raise ServerError(f"{self.name} did not start:\n{self._log.read_text('utf-8', 'replace')}")

    def stop(self) -> None:
        self._process.kill()
        self._process.communicate()


@contextmanager
def deploy(
    sites: Mapping[str, Sequence[str]], policy: Path, folder: Path, port: int
) -> Iterator[Deployment]:
    """`sites` gives each site's data sets as `fedfit site serve` takes them."""
    with ExitStack() as stack:

        def start(name: str, token_variable: str, *arguments: str) -> _Service:
            service = _Service(name, list(arguments), token_variable, folder)
            stack.callback(service.stop)
            return service

        server = start("server", "FEDFIT_SERVER_ADMIN_TOKEN", "server", "serve", f"--port={port}")
        flags = ["--port=0", f"--policy={policy}"]
        services = [
            start(name, "FEDFIT_SITE_TOKEN", "site", "serve", *data, f"--name={name}", *flags)
            for name, data in sites.items()
        ]
        client = stack.enter_context(connect(server.url(), server.token, patience=5))
        for site in services:
            client.register(site.name, site.url(), site.token)
        yield Deployment(client, f"{server.url()}/dashboard/login#token={server.token}")
