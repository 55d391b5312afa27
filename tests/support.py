"""Real fedfit processes on loopback, and the public data sets where they are present."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
TOKEN = "a-token-for-tests-only"
PATIENCE = 120


def shared_data(name):
    """The path of a public data set, or a skip."""
    if not (SHARED_DATA / name).exists():
        pytest.skip(f"../shared/data/{name} is absent")
    return SHARED_DATA / name


def cvxpy():
    """The module, or a skip."""
    return pytest.importorskip("cvxpy", reason="cvxpy has no build for Python 3.15; use 3.14")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, what="the condition", seconds=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"gave up waiting for {what}")
        time.sleep(0.05)
    return value


def environment(extra=None):
    """Without the settings of whoever runs the tests."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("FEDFIT_") and not name.lower().endswith("_proxy")
    }
    return inherited | {"PYTHONWARNINGS": "error::DeprecationWarning"} | (extra or {})


def fedfit(*arguments, env=None, cwd=None):
    """Run a command to its end."""
    return subprocess.run(
        [sys.executable, "-m", "fedfit", *map(str, arguments)],
        env=environment(env),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


class Service:
    """A `fedfit ... serve` process that keeps its port when it is started again."""

    def __init__(self, name, arguments, folder, env=None):
        self.name = name
        self.port = free_port()
        self.url = f"{'https' if '--tls-cert' in arguments else 'http'}://127.0.0.1:{self.port}"
        self.arguments = [*arguments, "--port", self.port]
        self.folder = folder
        self.state = folder / f"{name}-state"
        self.env = env or {}
        self.process = None

    def start(self):
        """Returns at once, so that several can start together; then call `ready`."""
        with (self.folder / f"{self.name}.log").open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "fedfit", *map(str, self.arguments)],
                env=environment(self.env),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    def ready(self):
        def answers():
            if self.process.poll() is not None:
                pytest.fail(f"{self.name} exited with {self.process.returncode}:\n{self.log}")
            try:
                return client.get(f"{self.url}/health").is_success
            except httpx.TransportError:
                return False

        with httpx.Client(verify=False, trust_env=False) as client:
            wait_until(answers, f"{self.name} to start")
        return self

    @property
    def log(self):
        return (self.folder / f"{self.name}.log").read_text()

    def stop(self):
        """Asks politely, and returns the exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        return self.start().ready()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Services:
    """Kills all that it started on leaving. The fixtures `services` and `module_services`."""

    def __init__(self, folder):
        self.folder = folder
        self._all = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for service in self._all:
            if service.process:
                service.kill()

    def add(self, name, *arguments, env=None):
        """Any serving command, not yet started."""
        self._all.append(Service(name, arguments, self.folder, env))
        return self._all[-1]

    def site(self, name, *arguments, policy=None, rest=False, env=None):
        """A started site that accepts TOKEN. `policy` is the text of its policy file.

        Given --server and --invitation it dials out or, with `rest`, enrols its own address.
        It has a page only with --page, as that could take a port that is meant for another.
        """
        env = {"FEDFIT_SITE_TOKEN": TOKEN, "FEDFIT_SITE_PAGE": "false"} | (env or {})
        site = self.add(name, "site", "serve", *arguments, "--name", name, env=env)
        site.arguments += ["--state", site.state]
        if policy is not None:
            (file := self.folder / f"{name}-policy.toml").write_text(policy)
            site.arguments += ["--policy", file]
        if rest:
            site.arguments += ["--url", site.url]
        return site.start()
