"""The page's routes. Decisions go through `Steward`, as those of the commands do."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from fedfit_client import check
from fedfit_client.data.loading import load
from fedfit_client.privacy import history
from fedfit_client.privacy.audit import Verification
from fedfit_client.privacy.policy import Policy
from fedfit_client.privacy.steward import Steward, steward
from fedfit_client.service.credentials import LINK_MINUTES, Credentials
from fedfit_client.service.page.words import DAYS
from fedfit_client.service.settings import SiteSettings
from fedfit_common.errors import BadRequest, DataError, NotFound
from fedfit_common.service.web.rendering import redirect, render
from fedfit_common.service.web.sessions import Form, Session, sign_in, signed_in, text

PER_PAGE = 50


class Desk:
    """What the page knows of its site."""

    def __init__(
        self, name: str, settings: SiteSettings, policy: Policy, credentials: Credentials
    ) -> None:
        self.name, self.policy, self.credentials = name, policy, credentials
        self.folder, self.files = settings.state, settings.data
        self.command = settings.page_command
        self.releases = history.Releases(settings.state)


def _desk(request: Request) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


Here = Annotated[Desk, Depends(_desk)]


def _steward(desk: Here) -> Iterator[Steward]:
    with steward(desk.folder) as opened:
        yield opened


Record = Annotated[Steward, Depends(_steward)]
Start = Annotated[int, Query(ge=0)]

entrance = APIRouter()
router = APIRouter(dependencies=[Depends(signed_in)])


@entrance.get("/login")
def ask(request: Request, desk: Here, spent: bool = False) -> Response:
    return render(request, "login.html", command=desk.command, minutes=LINK_MINUTES, spent=spent)


@entrance.post("/login")
def enter(request: Request, desk: Here, form: Form) -> Response:
    if not desk.credentials.redeem_link(text(form, "token")):
        return redirect(request, "/login?spent=1")
    return sign_in(request, Session("steward", None), "/")


@router.get("/")
def waiting(request: Request, record: Record, start: Start = 0, decided: str = "") -> Response:
    cases = record.approvals.all()
    return render(
        request,
        "waiting.html",
        waiting=[case for case in cases if case.decision == "waiting"],
        expired=sum(case.decision == "expired" for case in cases),
        decided=next((case for case in cases if case.id == decided), None),
        start=start,
        per_page=PER_PAGE // 5,
    )


@router.get("/studies")
def studies(
    request: Request, desk: Here, record: Record, start: Start = 0, expired: bool = False
) -> Response:
    """The newest first. The log may know of a study that a restored site.db does not."""
    released = desk.releases.by_study(record.approvals)
    cases = {case.id[:10]: case for case in record.approvals.all()}
    rows = [
        (id, cases.get(id), released.get(id, history.Released()))
        for id in reversed([*(id for id in released if id not in cases), *cases])
        if not expired or (id in cases and cases[id].decision == "expired")
    ]
    values = {"rows": rows, "expired": expired, "exposures": record.exposures()}
    return render(request, "studies.html", 200, start=start, per_page=PER_PAGE, **values)


@router.get("/studies/{id}")
def study(request: Request, desk: Here, record: Record, id: str) -> Response:
    case = record.approvals.find(id)
    released = desk.releases.by_study(record.approvals).get(case.proposal.short_id)
    return render(request, "study.html", case=case, released=released or history.Released())


@router.post("/studies/{id}/{decision}")
def decide(
    request: Request,
    record: Record,
    form: Form,
    id: str,
    decision: Literal["approve", "exact", "reject"],
) -> Response:
    if decision == "reject":
        case = record.reject(id, text(form, "reason"))
    elif (days := text(form, "days")) in DAYS:
        case = record.approve(id, int(days), exact=decision == "exact")
    else:
        raise BadRequest("choose how long the approval lasts")
    return redirect(request, f"/?decided={case.id}")


@router.get("/audit")
def audit(
    request: Request,
    desk: Here,
    record: Record,
    before: Annotated[int | None, Query(ge=0)] = None,
    study: str = "",
) -> Response:
    lines = history.backwards(desk.folder, before)
    case = record.approvals.find(study) if study else None
    if case:
        desk.releases.by_study(record.approvals)
        ids = [id for id, now in desk.releases.ids.copy().items() if case.id.startswith(now)]
        lines = history.about(ids, lines)
    page = list(islice(lines, PER_PAGE + 1))
    entries = [(history.parse(line), line.decode(errors="replace")) for _, line in page[:PER_PAGE]]
    older = page[PER_PAGE - 1][0] if len(page) > PER_PAGE else None
    return render(request, "audit.html", entries=entries, older=older, before=before, case=case)


@router.get("/audit/verify")
def verify(request: Request, desk: Here, expect: str = "") -> Response:
    log = Verification(desk.folder, expect.strip() or None)
    for _ in log:
        pass
    return render(request, "verified.html", log=log)


@router.get("/data")
def data(request: Request, desk: Here, name: str = "") -> Response:
    """Read afresh, as the command does, so that no run shares its data with a page."""
    if (name := name or next(iter(desk.files))) not in desk.files:
        raise NotFound("this site serves no such data set")
    found: dict[str, object]
    try:
        dataset = load(desk.files[name])
        usable = check.usable(name, dataset, desk.policy)
        found = {"contents": check.contents(dataset), "usable": set(usable)}
    except Exception as error:  # any message may quote a cell, so it is shown here and not logged
        found = {"faults": [str(error), error.private if isinstance(error, DataError) else ""]}
    return render(request, "data.html", 200, name=name, files=desk.files, **found)
