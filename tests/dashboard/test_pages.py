import csv
import html
import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedfit_common.service.web import rendering
from fedfit_server.results.layout import number
from fedfit_server.results.result import Result
from fedfit_server.service.dashboard import catalogue
from tests.dashboard.federation import FORMULA, HOSTILE, SCRIPT, post
from tests.support import TOKEN

FORM = {
    "dataset": "flat",
    "sites": [SCRIPT, FORMULA],
    "kind": "formula",
    "formula": "y ~ x",
    "loss": "quantile",
    "quantile": "0.5",
}
MATRIX = {
    "dataset": "long",
    "kind": "matrix",
    "response": "y",
    "rows": "hour",
    "observation": ["day"],
    "columns": [SCRIPT, FORMULA],
}


def run_of(response):
    return re.fullmatch(r"/dashboard/runs/(\w+)", response.url.path)[1]


def mistakes(response):
    found = re.findall(r'id="(\w+)-help">\s*<small class="mistake">(.*?)</small>', response.text)
    return {field: html.unescape(message) for field, message in found}


def test_the_form_starts_the_study_that_was_filled_in(federation, admin):
    extra = {"quantile": "0.25, 0.9", "where": "x > -2", "holdout": "0.2", "threshold": "3"}
    run = federation.reach(run_of(post(admin, "/studies/new", **FORM | extra)))
    assert run.state == "converged"
    assert run.submitted_by == "admin"
    expected = {"quantile": [0.25, 0.9], "where": ["x > -2"], "holdout": 0.2, "threshold": "auto"}
    assert expected.items() <= run.study.items()


def test_the_form_starts_a_logistic_study(federation, admin):
    fields = {"loss": "binomial", "formula": "I(y > 0) ~ x", "covariance": "model"}
    id = run_of(post(admin, "/studies/new", **FORM | fields))
    assert federation.reach(id).state == "converged"
    page = admin.get(f"/dashboard/runs/{id}").text
    assert "Odds ratios" in page and "classical" in page


def test_the_form_starts_a_mixed_model_but_not_with_a_quantile(federation, admin):
    fields = FORM | {"formula": "y ~ x + (1 | site())"}
    assert "(1 | site()) needs loss" in post(admin, "/studies/new", **fields).text
    id = run_of(post(admin, "/studies/new", **fields | {"loss": "squared"}))
    assert federation.reach(id).state == "converged"
    assert "each with a random intercept" in admin.get(f"/dashboard/runs/{id}").text


def test_the_form_starts_a_matrix_study(federation, admin):
    id = run_of(post(admin, "/studies/new", **FORM | MATRIX | {"loss": "huber", "alpha": "0.01"}))
    assert federation.reach(id).state == "converged"
    assert federation.service.runs.result(id).shape == (3, 2)
    assert "Coefficient matrix" in admin.get(f"/dashboard/runs/{id}").text


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        ({"quantile": "50"}, "quantile", "between 0 and 1"),
        ({"quantile": ""}, "quantile", "between 0 and 1"),
        ({"alpha": "-1"}, "alpha", "positive number"),
        ({"formula": "y ~ wieght"}, "formula", "'wieght' is not offered by any site"),
        ({"formula": "y ~ "}, "formula", "xpected"),
        ({"formula": ""}, "formula", "xpected"),
        ({"where": "z > 1"}, "where", "'z' is not offered"),
        ({"sites": []}, "sites", "at least one"),
        ({"sites": ["nowhere"]}, "sites", "nowhere"),
        ({"penalty": "nuclear"}, "penalty", "matrix"),
        ({"holdout": "a third"}, "holdout", "number"),
        (MATRIX | {"response": ""}, "response", "Choose a column"),
        (MATRIX | {"observation": []}, "observation", "at least one"),
        (MATRIX | {"columns": ["y"]}, "columns", "named twice"),
    ],
)
def test_a_mistake_is_explained_beside_its_field(federation, admin, fields, field, cause):
    before = federation.service.runs.page().total
    response = post(admin, "/studies/new", **FORM | fields | {"name": "keep me"})
    assert response.status_code == 422
    assert list(mistakes(response)) == [field]
    assert cause in mistakes(response)[field]
    assert 'value="keep me"' in response.text
    assert federation.service.runs.page().total == before


def test_a_copy_of_a_runs_study_file_runs_the_same_study(federation, admin):
    first = federation.fit(name=SCRIPT, formula=HOSTILE, quantile=[0.5, 0.9])
    page = admin.get("/dashboard/studies/file", params={"copy": first}).text
    toml = html.unescape(re.search(r"<textarea.*?>(.*)</textarea>", page, re.S)[1])
    second = federation.reach(run_of(post(admin, "/studies/file", toml=toml)))
    assert second.study | {"penalty": "auto"} == federation.service.runs.get(first).study


@pytest.mark.parametrize("toml", ["loss = ", "colour = 3", "a = " + "[" * 5000])
def test_a_wrong_study_file_is_explained(admin, toml):
    response = post(admin, "/studies/file", toml=toml)
    assert response.status_code == 422
    assert list(mistakes(response)) == ["toml"]


def test_a_waiting_run_says_why_and_can_be_cancelled_resumed_and_repeated(federation, admin):
    federation.links[1].allowed = 3
    id = federation.submit()
    federation.reach(id, "waiting")
    page = admin.get(f"/dashboard/runs/{id}").text
    assert f"<strong>{FORMULA}</strong> is on hold: the steward has not decided" in page
    assert "6.4 kB<small>400 observations" in page  # 400 rows of x and y, 8 bytes a number
    assert "data-refresh" in page

    assert "Resume" in post(admin, f"/runs/{id}/cancel").text
    federation.links[1].allowed = float("inf")
    post(admin, f"/runs/{id}/resume")
    assert federation.reach(id).state == "converged"
    assert "data-refresh" not in admin.get(f"/dashboard/runs/{id}").text
    assert post(admin, f"/runs/{id}/cancel").status_code == 409
    assert federation.reach(run_of(post(admin, f"/runs/{id}/rerun"))).rerun_of == id
    assert id not in post(admin, f"/runs/{id}/delete").text
    assert admin.get(f"/dashboard/runs/{id}").status_code == 404


def test_a_refusal_names_the_site_and_offers_a_run_without_it(federation, admin):
    federation.links[1].refuses = True
    id = federation.fit()
    page = admin.get(f"/dashboard/runs/{id}").text
    assert f"Refused by {FORMULA}" in page and "does not offer x" in page
    assert f'name="without" value="{FORMULA}"' in page
    again = federation.reach(run_of(post(admin, f"/runs/{id}/rerun", without=FORMULA)))
    assert (again.state, again.sites) == ("converged", [SCRIPT])


def test_a_fit_that_did_not_converge_says_so_everywhere(federation, admin):
    id, other = federation.fit(max_rounds=1, quantile=0.9), federation.fit()
    for path in ("/", "/runs?view=other", f"/runs/{id}", f"/compare?run={id}&run={other}"):
        assert ">Not converged</span>" in admin.get(f"/dashboard{path}").text
    assert id not in admin.get("/dashboard/runs?view=converged").text


def test_runs_side_by_side_line_up_by_term(federation, admin):
    ids = [federation.fit(formula=f"y ~ `{FORMULA}` + x"), federation.fit()]
    page = admin.get("/dashboard/compare", params={"run": ids}).text
    row = re.search(r'<th scope="row">x</th>(.*?)</tr>', page, re.S)[1]
    slopes = [federation.service.runs.result(id).estimates[0].coef[-1] for id in ids]
    assert re.findall(r'"number">(\S+)', row) == list(map(number, slopes))


def test_nested_runs_are_tested_on_the_page_and_over_rest(federation, admin):
    ids = [federation.fit(loss="squared"), federation.fit(loss="squared", formula=HOSTILE)]
    path, headers = "/v1/runs/{}/compare/{}", {"Authorization": f"Bearer {TOKEN}"}
    test = admin.get(path.format(*ids), headers=headers).json()
    page = admin.get("/dashboard/compare", params={"run": ids}).text
    assert f"chi2 = {test['statistic']:.4f} on 2 df" in page and SCRIPT not in page
    refused = admin.get(path.format(ids[0], federation.fit()), headers=headers)
    assert refused.status_code == 422 and "with an AIC" in refused.text


def test_the_form_takes_weights_clusters_and_bins(federation, admin):
    form = {"dataset": "flat", "kind": "formula", "loss": "huber", "sites": [SCRIPT, FORMULA]}
    form |= {"formula": "y ~ ns(x, df=2)", "cluster": "site", "residual_bins": "4"}
    assert list(mistakes(post(admin, "/studies/new", **form, weights="w"))) == ["weights"]
    path = post(admin, "/studies/new", **form).url.path
    assert federation.reach(path.rpartition("/")[2]).state == "converged"
    page = admin.get(path).text
    assert "Binned residuals" in page and "2 sites are too few" in page and "has knots=" in page


def test_hostile_names_stay_text_in_pages_and_downloads(federation, admin):
    id = federation.fit(name=SCRIPT, formula=HOSTILE)
    other = federation.fit(name=FORMULA, formula=HOSTILE)
    paths = ["/", "/runs", f"/runs/{id}", f"/compare?run={id}&run={other}", "/studies/new"]
    for path in [*paths, f"/studies/file?copy={id}", f"/runs/{id}/report.html"]:
        page = admin.get(f"/dashboard{path}").text
        assert SCRIPT not in page and html.escape(SCRIPT) in page, path

    download = admin.get(f"/dashboard/runs/{id}/coefficients.csv")
    assert download.headers["content-disposition"].endswith(f'"fedfit-{id}-coefficients.csv"')
    terms = [row["term"] for row in csv.DictReader(download.text.splitlines())]
    assert any(FORMULA in term for term in terms)
    assert not any(term.startswith("=") for term in terms)
    model = Result.from_json(admin.get(f"/dashboard/runs/{id}/model.json").text)
    assert (model.plan.study.name, model.sites) == (SCRIPT, [SCRIPT, FORMULA])


def test_inviting_and_revoking_a_site(federation, admin):
    name = "St Mary's; $(ward) <b>"
    page = post(admin, "/sites/invite", name=name).text
    command = shlex.split(html.unescape(re.search(r'id="command">(.*)</pre>', page)[1]))
    assert command[4:8] == [f"--name={name}", "--server", "http://testserver", "--invitation"]
    assert command[8] not in admin.get("/dashboard/").text
    assert ">Invited<" in admin.get("/dashboard/").text
    assert ">Revoked<" in post(admin, "/sites/revoke", name=name).text
    for wrong in ("", "two\nlines", SCRIPT):
        assert list(mistakes(post(admin, "/sites/invite", name=wrong))) == ["name"]


@pytest.mark.parametrize(
    ("path", "status"),
    [("/runs/nope", 404), ("/nowhere", 404), ("/runs?page=0", 400), ("/compare?run=a", 422)],
)
def test_errors_are_pages(admin, path, status):
    response = admin.get(f"/dashboard{path}")
    assert response.status_code == status
    assert "Go to the overview" in response.text


def test_shared_columns_are_those_of_every_site_that_lists_any():
    offers = [{}, {"Age": "number", "sex": "text"}, {"age": "number", "bmi": "number"}]
    assert catalogue.shared_columns(offers) == {"Age": "number"}


@settings(derandomize=True)
@given(st.integers(0, 10**14))
def test_sizes_are_short_and_right_to_three_digits(amount):
    value, unit = rendering.size(amount).split()
    assert "e" not in value
    scale = 1000 ** ["B", "kB", "MB", "GB", "TB"].index(unit)
    assert float(value) * scale == pytest.approx(amount, rel=0.005)


def test_table_1_starts_from_the_form_and_its_labels_stay_text(federation, admin):
    form = {"dataset": "flat", "kind": "formula", "loss": "huber", "sites": [SCRIPT, FORMULA]}
    assert post(admin, "/studies/new", **form).status_code == 422  # a fit needs a formula
    path = post(admin, "/studies/new", **form, analysis="describe").url.path
    run = federation.reach(path.rpartition("/")[2])
    page = admin.get(path).text
    assert run.state == "finished" and "y, mean (SD)" in page and SCRIPT not in page
    assert f"'{FORMULA}" in admin.get(f"{path}/table.csv").text
    assert admin.get(f"{path}/model.json").status_code == 404
    assert admin.get(f"/dashboard/compare?run={run.id}&run={federation.fit()}").status_code == 409
