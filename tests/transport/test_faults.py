"""Both kinds of connection against a stand-in for `Site`, which fails in ways a real one won't."""

import asyncio
import logging
import socket
import socketserver
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import httpx
import numpy as np
import pytest
from typer.testing import CliRunner

from fedfit.cli import app
from fedfit_client.privacy.audit import AuditLog, Verification
from fedfit_client.service import responder as responder_module
from fedfit_client.service.app import create_app
from fedfit_client.service.dialler import dial
from fedfit_client.service.responder import Responder
from fedfit_client.service.settings import SiteSettings
from fedfit_common.errors import DataError, Pending, SiteError, Unreachable
from fedfit_common.families import Squared
from fedfit_common.protocol.envelope import Reply, Request
from fedfit_common.protocol.fitting import Gradient, Hessian, Point
from fedfit_common.protocol.status import Status
from fedfit_common.service import certificates
from fedfit_common.service.outbound import Peer
from fedfit_server.federation.broadcast import Broadcaster, Timeouts
from fedfit_server.federation.links.base import Message
from fedfit_server.federation.links.dialled import DialledLink
from fedfit_server.federation.links.rest import RestLink
from tests.support import TOKEN, free_port, wait_until
from tests.transport.rig import Coordinator, running

REQUEST = Request(study="run", questions=[Hessian()])
GOOD = Reply(sums=[{"rows": np.array(5.0)}])
HIDDEN = "behind-proxy.invalid"  # a reserved name, which only the proxy below is ever told

both = pytest.mark.parametrize("kind", ["rest", "dialled"])


class StandIn:
    name = "north"

    def __init__(self):
        self.handle = lambda request: GOOD

    def status(self):
        return Status(name=self.name, version="0", datasets={})


@pytest.fixture
def site():
    return StandIn()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@contextmanager
def dialling(*arguments):
    loop = asyncio.new_event_loop()
    task = loop.create_task(dial(*arguments))
    thread = threading.Thread(target=loop.run_until_complete, args=(asyncio.wait([task]),))
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()


@pytest.fixture
def connect(site, stack, tmp_path):
    def connect(kind, host="127.0.0.1", tls=None, ca=None, port=0, **settings):
        """A link to the site. `tls` is the certificate and key of whichever side listens."""
        audit = stack.enter_context(closing(AuditLog(tmp_path)))
        responder = Responder(site, audit, SiteSettings(**settings))
        options = dict(zip(("ssl_certfile", "ssl_keyfile"), tls or (), strict=False))
        origin = f"{'https' if tls else 'http'}://{host}"
        if kind == "rest":
            service = create_app(responder, TOKEN.__eq__, 2**20)
            port = stack.enter_context(running(service, port, **options))
            return stack.enter_context(closing(RestLink("north", f"{origin}:{port}", TOKEN, ca)))
        coordinator = Coordinator()
        coordinator.tokens["north"], coordinator.links["north"] = TOKEN, DialledLink("north")
        port = stack.enter_context(running(coordinator.app, port, **options))
        stack.enter_context(dialling(Peer(f"{origin}:{port}", ca), TOKEN, responder, 2**20))
        return coordinator.links["north"]

    return connect


def gather(link, **timeouts):
    return Broadcaster(Timeouts(**timeouts)).gather([link], REQUEST)["north"].reply


def raising(error):
    def handle(request):
        raise error

    return handle


@both
def test_unusable_replies_are_retried_and_then_named(site, connect, kind):
    gather(link := connect(kind))
    not_a_number = Reply.model_construct(sums=[{"gradient": np.array([1, np.nan])}], facts={})
    for reply, cause in [
        (not_a_number, "gradient: holds NaN"),
        (Reply(sums=[{}, {}]), "2 answers to 1 questions"),
    ]:
        site.handle = lambda request, reply=reply: reply
        with pytest.raises(Unreachable, match=f"site north: its reply is unusable: .*{cause}"):
            gather(link, outage=0.1)
    replies = iter([not_a_number, GOOD])
    site.handle = lambda request: next(replies)
    assert gather(link) == GOOD


@both
def test_errors_keep_their_kind_and_leave_cells_at_the_site(site, connect, kind, caplog):
    gather(link := connect(kind))
    cell = "Ada" + "4711"
    for error, expected, message in [
        (DataError("age is text", private=cell), DataError, "site north: age is text"),
        (Pending("its own name", "ask Kim"), Pending, "site north: ask Kim"),
        (KeyError(cell), SiteError, "site north: it failed with KeyError"),
    ]:
        site.handle = raising(error)
        with pytest.raises(expected, match=message) as caught:
            gather(link, approval=0)
        assert cell not in f"{caught.value}{vars(caught.value)}"
    assert cell not in str([(vars(record), record.getMessage()) for record in caplog.records])


@both
def test_a_long_sum_blocks_nothing_and_is_not_begun_twice(site, connect, kind):
    gather(link := connect(kind))
    release, begun = threading.Event(), []

    def handle(request):
        if request.study == "run":
            begun.append(request)
            release.wait(60)
        return GOOD

    site.handle = handle
    attempts = [link.submit(Message(REQUEST)) for _ in range(3)]
    wait_until(lambda: begun)
    assert link.status().result()
    other = REQUEST.model_copy(update={"study": "other"})
    assert link.submit(Message(other)).result().reply == GOOD
    assert not any(attempt.done() for attempt in attempts)
    assert len(begun) == 1
    release.set()
    assert [attempt.result().reply for attempt in attempts] == [GOOD] * 3


@both
def test_only_gradients_that_were_quick_run_in_the_event_loop(site, connect, kind, monkeypatch):
    monkeypatch.setattr(responder_module, "QUICK_SECONDS", 0.3)
    gather(link := connect(kind))
    gradient = Gradient(at=Point(loss=Squared(), coef=np.zeros(2)))
    on_worker = []
    for question, seconds in [(gradient, 0), (Hessian(), 0), (gradient, 0.3), (gradient, 0)]:

        def handle(request, seconds=seconds):
            on_worker.append(threading.current_thread().name.startswith("answer"))
            time.sleep(seconds)
            return GOOD

        site.handle = handle
        link.submit(Message(Request(study="run", questions=[question]))).result()
    assert on_worker == [True, True, False, True]


@both
def test_past_the_rate_requests_are_turned_away_and_logged_sparingly(connect, kind, tmp_path):
    gather(link := connect(kind, max_rate=0.001))
    for _ in range(60):
        assert "max_rate" in str(link.submit(Message(REQUEST)).exception())
    assert 0 < len(list(Verification(tmp_path))) < 60


@both
def test_a_request_that_is_too_large_is_not_sent_again_and_again(connect, kind):
    gather(link := connect(kind))
    large = Request(study="run", questions=[Hessian(center=np.zeros(2**18))])
    with pytest.raises(SiteError, match=r"site north: .*max_body_mb of 1$"):
        Broadcaster().gather([link], large)
    assert gather(link, outage=0) == GOOD


def test_strangers_do_not_use_up_the_rate(connect):
    link = connect("rest", port=(port := free_port()), max_rate=0.001)
    assert httpx.get(f"http://127.0.0.1:{port}/v1/status", trust_env=False).status_code == 401
    assert gather(link, outage=0) == GOOD


@both
def test_a_closed_link_stops_a_run_at_once(connect, kind):
    gather(link := connect(kind))
    link.close()
    with pytest.raises(SiteError, match="revoked"):
        gather(link)


class Tunnel(socketserver.StreamRequestHandler):
    """An HTTP proxy that leads every CONNECT to the same port on loopback."""

    def handle(self):
        target = self.rfile.readline().split()[1].decode()
        while self.rfile.readline().strip():
            pass
        with socket.create_connection(("127.0.0.1", int(target.split(":")[1]))) as onward:
            self.server.tunnels.append(onward)
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=pump, args=(self.request, onward), daemon=True).start()
            pump(onward, self.request)


def pump(source, sink):
    with suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def proxy(stack, monkeypatch):
    server = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel))
    server.daemon_threads, server.tunnels = True, []
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    stack.callback(server.shutdown)
    monkeypatch.setenv("https_proxy", address := f"http://127.0.0.1:{server.server_address[1]}")
    monkeypatch.setenv("no_proxy", "")
    assert Peer(f"https://{HIDDEN}").proxy == address
    return server


@both
def test_tls_through_a_proxy_that_cuts_the_connection(connect, proxy, kind, tmp_path):
    made = CliRunner().invoke(app, ["certs", HIDDEN, "--out", str(tmp_path)])
    assert made.exit_code == 0
    files = tmp_path / f"{HIDDEN}.pem", tmp_path / f"{HIDDEN}.key"
    assert files[1].stat().st_mode & 0o077 == 0
    link = connect(kind, HIDDEN, files, tmp_path / "ca.pem")
    assert gather(link) == gather(link) == GOOD
    [tunnel] = proxy.tunnels
    tunnel.shutdown(socket.SHUT_RDWR)
    assert gather(link) == GOOD
    assert len(proxy.tunnels) == 2


@both
@pytest.mark.parametrize(
    ("host", "issued_to", "expired", "trusted", "cause"),
    [
        ("127.0.0.1", "127.0.0.1", True, True, "expired on 2024-02-29 12:00 UTC"),
        (HIDDEN, HIDDEN, True, True, f"certificate CN={HIDDEN} of https://{HIDDEN}"),
        ("127.0.0.1", "127.0.0.1", False, False, "is not trusted"),
        ("127.0.0.1", HIDDEN, False, True, "not valid for '127.0.0.1'"),
    ],
)
def test_a_bad_certificate_is_explained(
    connect, proxy, caplog, tmp_path, kind, host, issued_to, expired, trusted, cause
):
    expiry = datetime(2024, 2, 29, 12, tzinfo=UTC) if expired else datetime.now(UTC) + timedelta(1)
    ours, theirs = (certificates.authority(tmp_path / name) for name in ("ours", "theirs"))
    identity = certificates.issue(ours if trusted else theirs, [issued_to], expiry)
    link = connect(kind, host, identity.write(tmp_path, "leaf"), tmp_path / "ours" / "ca.pem")
    if kind == "rest":
        assert cause in str(link.status().exception())
    else:
        caplog.set_level(logging.WARNING)
        told = wait_until(lambda: [r.cause for r in caplog.records if hasattr(r, "cause")])
        assert cause in told[0]
