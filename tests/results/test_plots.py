import json
import shutil

import numpy as np
import pandas as pd
import pytest

import fedfit
from fedfit_server.results import plots

SCRIPT = "<script>alert(1)</script>"
LINK = "</script><a href='x'>$y$</a>"


@pytest.fixture(scope="module")
def sparse():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(400, 8)), columns=[SCRIPT, LINK, *"abcdef"])
    y = 2 * x[SCRIPT] - x[LINK] + rng.normal(size=400)
    study = {"formula": "y ~ .", "name": SCRIPT, "quantile": [0.75, 0.25], "penalty": "lasso"}
    study |= {"alpha": "cv", "standard_errors": True}
    return fedfit.fit(study, {SCRIPT: x.assign(y=y)})


@pytest.fixture(scope="module")
def matrix():
    rng = np.random.default_rng(0)
    long = pd.DataFrame({"day": np.arange(600) // 3, "hour": [SCRIPT, "noon", "night"] * 200})
    long[[LINK, "wind"]] = rng.normal(size=(600, 2))
    long["y"] = long.wind + rng.normal(size=600)
    layout = {"response": "y", "observation": "day", "rows": "hour", "columns": [LINK, "wind"]}
    return fedfit.fit({"matrix": layout}, long)


def test_points_and_intervals_are_those_of_the_table(sparse):
    table = sparse.summary().to_frame().xs(sparse.names[0], level="term").sort_index()
    low, high = sparse.plot("coefficients").data
    assert [low.x[0], high.x[0]] == table.refit.tolist()
    assert low.x[0] + low.error_x.array[0] == pytest.approx(table.upper[0.25])
    band, line = sparse.plot("quantiles").data[2:4]
    assert line.x == (0.25, 0.75) and list(line.y) == table.refit.tolist()
    assert list(band.y) == [*table.lower, *table.upper[::-1]]
    assert "conditional on the selection" in sparse.plot().layout.xaxis.title.text


def test_the_heat_map_tuning_curve_and_rounds(matrix):
    cells, bars = matrix.plot().data
    assert np.array(cells.z) == pytest.approx(matrix.coef) and cells.x[1] == "wind"
    assert bars.y == pytest.approx(np.linalg.svdvals(matrix.coef))
    assert matrix.plot("tuning").layout.shapes[0].x0 == matrix.alpha
    fitting = [r.number for r in matrix.result.rounds if r.phase == "fit" for _ in r.progress]
    assert list(matrix.plot("convergence").data[1].x) == fitting
    with pytest.raises(fedfit.StudyError, match="it has: matrix, tuning, convergence"):
        matrix.plot("quantiles")


def test_a_model_with_no_slope_and_a_run_with_no_round_can_be_drawn():
    x = np.random.default_rng(0).normal(size=(100, 3))
    fitted = fedfit.QuantileRegressor([0.4, 0.6], penalty="lasso", alpha=10).fit(x, x[:, 0])
    assert fitted.model_.plot().layout.yaxis.ticktext == ("Intercept",)
    assert len(fitted.model_.plot("quantiles").data) == 2
    assert plots.convergence([])["data"] == []


def test_plotly_is_given_no_markup_of_the_users(sparse, matrix):
    for model in (sparse, matrix):
        text = json.dumps(plots.figures(model.result), allow_nan=False)
        assert "&lt;script&gt;" in text
        assert not any(markup in text for markup in ("<script", "<a ", "$"))


@pytest.mark.browser
@pytest.mark.slow
def test_the_report_draws_offline_and_names_stay_text(sparse, matrix, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(offline=True)
        trouble, requests = [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda request: requests.append(request.url))
        for model, first in [(sparse, "coefficients"), (matrix, "matrix")]:
            model.report(path := tmp_path / f"{first}.html")
            page.goto(path.as_uri())
            for name in plots.figures(model.result):
                page.wait_for_selector(f"#{name} .main-svg")
            assert SCRIPT in page.text_content(f"#{first}") and SCRIPT in page.inner_text(
                ".results"
            )
            assert "$y$" in page.text_content(f"#{first}") and not page.locator("a").count()
    assert not trouble
    assert all(url.startswith(("file:", "data:")) for url in requests)


def test_the_size_is_drawn_only_for_a_penalised_fit():
    x = np.random.default_rng(0).normal(size=(100, 8))
    for penalty, panels in (("none", 2), ("lasso", 3)):
        fitted = fedfit.QuantileRegressor(penalty=penalty).fit(x[:, 1:], x[:, :3] @ [1, 2, 0.3])
        assert len(fitted.model_.plot("convergence").layout.annotations) == panels
