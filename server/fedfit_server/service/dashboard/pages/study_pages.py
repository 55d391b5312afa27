"""Starting a study: from a form or, for settings that the form lacks, from a study file's text."""

from typing import Annotated, get_args

from fastapi import APIRouter, Request, Response
from starlette.datastructures import FormData

from fedfit_common.errors import StudyError
from fedfit_common.families import FAMILIES
from fedfit_common.service.web.rendering import redirect, render
from fedfit_common.service.web.sessions import Form, text
from fedfit_common.study.definition import Study
from fedfit_common.study.formulas.tokens import quote
from fedfit_common.study.options import Method
from fedfit_common.toml import load_toml
from fedfit_server.analyses.registry import kind_of
from fedfit_server.results import export
from fedfit_server.service.api.access import Service
from fedfit_server.service.coordinator import Coordinator
from fedfit_server.service.dashboard import catalogue
from fedfit_server.service.dashboard.roles import ANALYST
from fedfit_server.service.dashboard.study_form import Mistakes, read_study
from fedfit_server.service.records import Token

MAX_COLUMNS_SHOWN = 1000

router = APIRouter(prefix="/studies", dependencies=[ANALYST])
User = Annotated[Token, ANALYST]


@router.get("/new")
def blank_form(request: Request, service: Service, dataset: str = "") -> Response:
    served = catalogue.by_dataset(service.sites.all())
    dataset = dataset if dataset in served else next(iter(served), "")
    ticked = [("sites", site) for site in served.get(dataset, ())]
    defaults = [("dataset", dataset), ("kind", "formula"), ("loss", "huber"), ("quantile", "0.5")]
    return _form_page(request, service, FormData([*defaults, *ticked]), {})


@router.post("/new")
def submit_form(request: Request, service: Service, user: User, form: Form) -> Response:
    offers = catalogue.by_dataset(service.sites.all()).get(text(form, "dataset"), {})
    kind = kind_of(text(form, "analysis") or "fit")
    try:
        study = read_study(form, offers, kind.needs_model)
        run = service.runs.submit(kind(study=study), user.name)
    except Mistakes as mistakes:
        return _form_page(request, service, form, mistakes.by_field)
    except StudyError as error:
        return _form_page(request, service, form, {"sites": str(error)})
    return redirect(request, f"/runs/{run.id}")


def _form_page(
    request: Request, service: Coordinator, form: FormData, mistakes: dict[str, str]
) -> Response:
    sites = service.sites.all()
    served = catalogue.by_dataset(sites)
    away = {site.name for site in sites if site.state == "away"}
    offers = served.get(text(form, "dataset"), {})
    shared = catalogue.shared_columns(list(offers.values()))
    return render(
        request,
        "study.html",
        422 if mistakes else 200,
        form=form,
        mistakes=mistakes,
        datasets=list(served),
        sites={name: name + " (away)" * (name in away) for name in offers},
        columns=dict(list(shared.items())[:MAX_COLUMNS_SHOWN]),
        left_out=max(len(shared) - MAX_COLUMNS_SHOWN, 0),
        families={kind: f"{family.title}: {family.aim}" for kind, family in FAMILIES.items()},
        methods=get_args(Method),
        quote=quote,
    )


@router.get("/file")
def blank_file(request: Request, service: Service, copy: str = "") -> Response:
    toml = export.study_toml(Study.parse(service.runs.get(copy).study)) if copy else ""
    return render(request, "study_file.html", form={"toml": toml}, mistakes={})


@router.post("/file")
def submit_file(request: Request, service: Service, user: User, form: Form) -> Response:
    try:
        study = load_toml(text(form, "toml").encode(), Study.model_validate, StudyError)
        run = service.runs.submit(kind_of(text(form, "analysis") or "fit")(study=study), user.name)
    except StudyError as error:
        return render(request, "study_file.html", 422, form=form, mistakes={"toml": str(error)})
    return redirect(request, f"/runs/{run.id}")
