"""A deployed server, from Python."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast
from urllib.parse import quote

from httpx_sse import EventSource

from fedfit_common.errors import (
    Cancelled,
    ServerError,
    SettingsError,
    Unavailable,
)
from fedfit_common.protocol.service import TOKEN_PATTERN, Failure
from fedfit_common.service.calling import Api
from fedfit_common.service.outbound import Peer
from fedfit_common.service.retry import retrying
from fedfit_common.study.definition import Study
from fedfit_server.federation.federation import Journal
from fedfit_server.service.records import (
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
    from fedfit_server.results.curves import Curves
    from fedfit_server.results.table_one import Description

type StudyLike = Study | dict[str, Any] | str | Path
type Waiting = Callable[[str], None] | None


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
        self.url, self.ca, self._patience = peer.url, peer.ca, patience
        self._api = Api(peer, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._api.close()

    def fit(
        self, study: StudyLike, journal: Journal | None = None, waiting: Waiting = None
    ) -> Model:
        return cast("Model", self.analyse(study, "fit", journal, waiting))

    def survival(self, study: StudyLike) -> Curves:
        """Kaplan-Meier curves by group, and the log-rank test."""
        return cast("Curves", self.analyse(study, "survival"))

    def describe(self, study: StudyLike | None = None, by_site: bool = True) -> Description:
        """Table 1 of the study's variables or, without a model, of every allowed column."""
        return cast("Description", self.analyse(study or {}, "describe", by_site=by_site))

    def analyse(
        self,
        study: StudyLike,
        analysis: str,
        journal: Journal | None = None,
        waiting: Waiting = None,
        **options: Any,
    ) -> Any:
        """Submit an analysis and wait for its result. An interrupt cancels the run."""
        id = self.submit(study, analysis, **options).id
        try:
            return self.wait(id, journal, waiting)
        except KeyboardInterrupt:
            with suppress(ServerError):
                self.cancel(id)
            raise

    def wait(self, id: str, journal: Journal | None = None, waiting: Waiting = None) -> Any:
        """The run's model or table, once it has one."""
        from fedfit.model import for_python  # slow to import

        self.finish(id, journal, waiting)
        return for_python(self._outlast(lambda: self.result(id)))

    def finish(self, id: str, journal: Journal | None = None, waiting: Waiting = None) -> Run:
        """Raises why the run ended, unless with a result. `waiting` hears who is waited for."""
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
            return run
        failure = run.error or Failure.relayed(Cancelled("the run was cancelled"))
        advice = f"; run {id} can be resumed" if run.resumable else ""
        advice += f", or run again without {failure.site}" if failure.site and run.sites[1:] else ""
        raise failure.model_copy(update={"message": failure.message + advice}).error()

    def follow(self, id: str, waiting: Waiting = None) -> Iterator[Update]:
        """Until the run is no longer active. The latest round may come again, with progress."""
        after = 0
        while True:
            events = self._outlast(partial(self._events, id, after), waiting)
            with suppress(Unavailable):
                for update in events:
                    yield update
                    if not update.run.active:
                        return
                    after = max([after, *(round.number - 1 for round in update.rounds)])

    def submit(self, study: StudyLike, analysis: str = "fit", **options: Any) -> Run:
        """`study` is a Study, its settings, the path of its TOML file, or a formula alone."""
        settings = Study.of(study).model_dump(mode="json", exclude_defaults=True)
        return Run(
            **self._api.call("POST", _path("analyses", analysis), {"study": settings, **options})
        )

    def run(self, id: str) -> Run:
        return Run(**self._api.call("GET", _path("runs", id)))

    def runs(self, limit: int = 50, offset: int = 0) -> RunPage:
        return RunPage(**self._api.call("GET", f"/v1/runs?limit={limit}&offset={offset}"))

    def result(self, id: str) -> Any:
        """As data, of the run's kind of analysis."""
        from fedfit_server.analyses.registry import kind_of  # operators' commands do without

        kind = kind_of(self.run(id).analysis)
        with self._api.stream("GET", _path("runs", id, "result")) as response:
            return kind.read(response.read())

    def cancel(self, id: str) -> Run:
        return Run(**self._api.call("POST", _path("runs", id, "cancel")))

    def resume(self, id: str) -> Run:
        return Run(**self._api.call("POST", _path("runs", id, "resume")))

    def delete(self, id: str) -> None:
        """Remove a run that has ended, with its rounds and result."""
        self._api.call("DELETE", _path("runs", id))

    def rerun(self, id: str, without: Sequence[str] = ()) -> Run:
        """The same settings as a new study, leaving out the named sites."""
        return Run(**self._api.call("POST", _path("runs", id, "rerun"), {"without": without}))

    def sites(self) -> list[SiteRecord]:
        return [SiteRecord(**site) for site in self._api.call("GET", "/v1/sites")]

    def invite(self, name: str, hours: float | None = None) -> Invitation:
        body = {"name": name} if hours is None else {"name": name, "hours": hours}
        return Invitation(**self._api.call("POST", "/v1/invitations", body))

    def register(self, name: str, url: str, token: str) -> SiteRecord:
        body = {"name": name, "url": url, "token": _checked(token)}
        return SiteRecord(**self._api.call("POST", "/v1/sites", body))

    def revoke(self, site: str) -> None:
        self._api.call("DELETE", _path("sites", site))

    def tokens(self) -> list[Token]:
        return [Token(**token) for token in self._api.call("GET", "/v1/tokens")]

    def create_token(self, name: str, role: Role) -> str:
        return str(self._api.call("POST", "/v1/tokens", {"name": name, "role": role})["token"])

    def revoke_token(self, name: str) -> None:
        self._api.call("DELETE", _path("tokens", name))

    def _events(self, id: str, after: int) -> Iterator[Update]:
        """Waits for the first event, so that a failure to connect is raised here."""

        def read() -> Iterator[Update]:
            with self._api.stream("GET", f"{_path('runs', id, 'events')}?after={after}") as stream:
                for event in EventSource(stream).iter_sse():
                    yield Update.model_validate_json(event.data)
            raise Unavailable(f"{self.url} ended the event stream")

        events = read()
        return chain([next(events)], events)

    def _outlast[T](self, call: Callable[[], T], waiting: Waiting = None) -> T:
        def tell(cause: str) -> None:
            if waiting:
                waiting(f"waiting for the server: {cause}")

        return retrying(call, Unavailable, tell, self._patience)()


def _checked(token: str) -> str:
    if not re.match(TOKEN_PATTERN, token := token.strip()):
        raise SettingsError("that is not a token: one has 16 to 256 characters, and no spaces")
    return token


def _path(*parts: str) -> str:
    return "/v1/" + "/".join(quote(part, safe="").replace(".", "%2E") for part in parts)
