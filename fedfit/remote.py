"""A deployed server, from Python."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from fedfit_common.errors import Cancelled, FedfitError, ServerError, SettingsError, Unauthorized
from fedfit_common.protocol.service import TOKEN_PATTERN
from fedfit_common.service.outbound import CONNECT_SECONDS, Peer
from fedfit_common.study.definition import Study
from fedfit_server.federation.federation import Journal
from fedfit_server.results.result import Result
from fedfit_server.results.table_one import Description
from fedfit_server.service.records import (
    Fault,
    Invitation,
    Role,
    Run,
    RunPage,
    SiteRecord,
    Token,
    Update,
)

if TYPE_CHECKING:
    from fedfit.model import Model

StudyLike = Study | dict[str, Any] | str | Path

# An event stream carries a comment every 15 s, so this much silence is a dead connection.
READ_SECONDS = 90
RETRY_SECONDS = 0.25


class _Away(ServerError):
    """The server did not answer. Asking again may help."""


def connect(
    url: str,
    token: str | None = None,
    *,
    ca: str | Path | None = None,
    insecure: bool = False,
    patience: float = 600,
) -> Client:
    """A client of the server at `url`.

    `token` defaults to $FEDFIT_TOKEN, or the content of $FEDFIT_TOKEN_FILE. `ca` defaults to
    $FEDFIT_CA, and names the authority behind a private certificate. `insecure` allows plain
    HTTP beyond loopback. While following a run, the client outlasts an outage of the server of
    up to `patience` seconds.
    """
    token = token or os.environ.get("FEDFIT_TOKEN")
    if not token and (file := os.environ.get("FEDFIT_TOKEN_FILE")):
        token = Path(file).read_text("utf-8")
    if not token:
        raise SettingsError(
            "the server needs a token: give one, or set FEDFIT_TOKEN or FEDFIT_TOKEN_FILE"
        )
    ca = ca or os.environ.get("FEDFIT_CA")
    return Client(Peer(url, Path(ca) if ca else None, insecure), _checked(token), patience)


class Client:
    def __init__(self, peer: Peer, token: str, patience: float) -> None:
        self.url = peer.url
        self._peer = peer
        self._patience = patience
        self._http = peer.client(
            headers={"authorization": f"Bearer {token}"},
            timeout=httpx.Timeout(READ_SECONDS, connect=CONNECT_SECONDS),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def fit(
        self,
        study: StudyLike,
        journal: Journal | None = None,
        waiting: Callable[[str], None] | None = None,
    ) -> Model:
        """Submit a study and wait for its model. An interrupt cancels the run."""
        id = self.submit(study).id
        try:
            return self.wait(id, journal, waiting)
        except KeyboardInterrupt:
            with suppress(ServerError):
                self.cancel(id)
            raise

    def wait(
        self,
        id: str,
        journal: Journal | None = None,
        waiting: Callable[[str], None] | None = None,
    ) -> Model:
        """The run's model, once it has one. `waiting` is told who is waited for, and why."""
        from fedfit.model import Model  # slow to import, and operators' commands do without

        journal, said = journal or Journal(), ""
        for update in self.follow(id, waiting):
            for round in update.rounds:
                journal.update(round)
            why = update.run.why_waiting()
            if waiting and why and why != said:
                waiting(why)
            said = why
        run = update.run
        if run.has_result:
            return Model(self._outlast(lambda: self.result(id)))
        fault = run.error or Fault.of(Cancelled("the run was cancelled"))
        advice = f"; run {id} can be resumed" if run.resumable else ""
        advice += f", or run again without {fault.site}" if fault.site and run.sites[1:] else ""
        raise fault.model_copy(update={"message": fault.message + advice}).error()

    def follow(self, id: str, waiting: Callable[[str], None] | None = None) -> Iterator[Update]:
        """Until the run is no longer active. The latest round may come again, with progress."""
        after = 0
        while True:
            events = self._outlast(partial(self._events, id, after), waiting)
            with suppress(_Away):
                for update in events:
                    yield update
                    if not update.run.active:
                        return
                    after = max([after, *(round.number - 1 for round in update.rounds)])

    def submit(self, study: StudyLike) -> Run:
        """`study` is a Study, its settings, or the path of its TOML file."""
        return Run(**self._call("POST", "/v1/runs", _settings(study)))

    def describe(self, study: StudyLike | None = None, by_site: bool = True) -> Description:
        """Table 1 of the study's variables or, without a model, of every allowed column."""
        path = f"/v1/describe?by_site={by_site}"
        return Description(**self._call("POST", path, _settings(study or {})))

    def run(self, id: str) -> Run:
        return Run(**self._call("GET", _path("runs", id)))

    def runs(self, limit: int = 50, offset: int = 0) -> RunPage:
        return RunPage(**self._call("GET", f"/v1/runs?limit={limit}&offset={offset}"))

    def result(self, id: str) -> Result:
        with self._request("GET", _path("runs", id, "result")) as response:
            return Result.from_json(response.read().decode())

    def cancel(self, id: str) -> Run:
        return Run(**self._call("POST", _path("runs", id, "cancel")))

    def resume(self, id: str) -> Run:
        return Run(**self._call("POST", _path("runs", id, "resume")))

    def delete(self, id: str) -> None:
        """Remove a run that has ended, with its rounds and result."""
        self._call("DELETE", _path("runs", id))

    def rerun(self, id: str, without: Sequence[str] = ()) -> Run:
        """The same settings as a new study, leaving out the named sites."""
        return Run(**self._call("POST", _path("runs", id, "rerun"), {"without": without}))

    def sites(self) -> list[SiteRecord]:
        return [SiteRecord(**site) for site in self._call("GET", "/v1/sites")]

    def invite(self, name: str, hours: float | None = None) -> Invitation:
        body = {"name": name} if hours is None else {"name": name, "hours": hours}
        return Invitation(**self._call("POST", "/v1/invitations", body))

    def register(self, name: str, url: str, token: str) -> SiteRecord:
        body = {"name": name, "url": url, "token": _checked(token)}
        return SiteRecord(**self._call("POST", "/v1/sites", body))

    def revoke(self, site: str) -> None:
        self._call("DELETE", _path("sites", site))

    def tokens(self) -> list[Token]:
        return [Token(**token) for token in self._call("GET", "/v1/tokens")]

    def create_token(self, name: str, role: Role) -> str:
        return str(self._call("POST", "/v1/tokens", {"name": name, "role": role})["token"])

    def revoke_token(self, name: str) -> None:
        self._call("DELETE", _path("tokens", name))

    def _events(self, id: str, after: int) -> Iterator[Update]:
        """Waits for the first event, so that a failure to connect is raised here."""

        def read() -> Iterator[Update]:
            with self._request("GET", f"{_path('runs', id, 'events')}?after={after}") as response:
                # Not iter_lines: it also breaks at separators that JSON leaves in a name.
                rest = b""
                for chunk in response.iter_bytes():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        if line.startswith(b"data:"):
                            yield Update.model_validate_json(line.removeprefix(b"data:"))
            raise _Away(f"{self.url} ended the event stream")

        events = read()
        return chain([next(events)], events)

    def _outlast[T](self, call: Callable[[], T], waiting: Callable[[str], None] | None = None) -> T:
        deadline = time.monotonic() + self._patience
        while time.monotonic() < deadline:
            try:
                return call()
            except _Away as error:
                if waiting:
                    waiting(f"waiting for the server: {error}")
                waiting = None
            time.sleep(RETRY_SECONDS)
        return call()

    def _call(self, method: str, path: str, body: object = None) -> Any:
        with self._request(method, path, body) as response:
            try:
                return response.json() if response.read() else None
            except ValueError:
                raise ServerError(f"{self.url} is not a fedfit server") from None

    @contextmanager
    def _request(self, method: str, path: str, body: object = None) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, json=body) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx.TransportError as error:
            raise _Away(self._peer.explain(error)) from None

    def _refusal(self, response: httpx.Response) -> FedfitError:
        status = response.status_code
        try:
            fault = Fault.model_validate_json(response.read())
        except ValidationError:  # from a proxy on the way, or from some other service
            cause = f"{self.url} answered HTTP {status}, and not as a fedfit server would"
            fault = Fault.of(ServerError(cause))
        if fault.code == Unauthorized.code and not fault.site:
            return ServerError(f"{self.url} is a site; give the server's address")
        return _Away(fault.message) if status in (429, 502, 503, 504) else fault.error()


def _checked(token: str) -> str:
    if not re.match(TOKEN_PATTERN, token := token.strip()):
        raise SettingsError("that is not a token: one has 16 to 256 characters, and no spaces")
    return token


def _path(*parts: str) -> str:
    return "/v1/" + "/".join(quote(part, safe="").replace(".", "%2E") for part in parts)


def _settings(study: StudyLike) -> dict[str, Any]:
    parsed = Study.from_toml(Path(study)) if isinstance(study, str | Path) else Study.parse(study)
    return parsed.model_dump(mode="json", exclude_defaults=True)
