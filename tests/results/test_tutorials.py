"""The tutorials, followed as a reader would: files saved, commands run, Python executed."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import environment

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = environment()
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"

    def run(page, start=""):
        """Returns the names that the page's Python defined."""
        names, text = {}, (DOCS / page).read_text()
        for language, code in re.findall(r"```(\w+)\n(.*?)```", text[text.index(start) :], re.S):
            if language == "sh":
                subprocess.run(["sh", "-ec", code], env=env, check=True)
            elif language == "python":
                exec(code, names)
            elif language != "text":
                name, _, content = code.partition("\n")
                Path(name.removeprefix("# ")).write_text(content)
        return names

    return run


def test_the_quickstart(follow):
    table = follow("analyst/quickstart.md")["table"]
    truth = json.loads(Path("example/truth.json").read_text())["stays"]
    for (quantile, term), row in table.iterrows():
        assert abs(row.estimate - truth[str(quantile)][term]) < 4 * row.std_error
    assert Path("long-stays.html").exists()


def test_the_matrix_tutorial(follow):
    names = follow("analyst/matrices.md")
    together, alone = (
        np.linalg.norm(names[n].coef - names["truth"]) for n in ("together", "alone")
    )
    assert together < alone / 2
    values = np.linalg.svdvals(names["regressor"].coef_)
    assert values[1] > 10 * values[2]
    assert pd.read_csv("predictions.csv").shape == (150, 2)


def test_the_page_on_checking_a_model(follow):
    names = follow("analyst/checking-a-model.md")
    assert names["test"].df == 2 and len(names["figure"].data[0].x) == 10


def test_the_logistic_and_poisson_page(follow):
    ratios = follow("analyst/logistic-and-poisson.md")["ratios"]
    male = ratios.loc["sex[T.male]"]  # the generated conditions do not depend on sex
    assert male.ratio_lower < 1 < male.ratio_upper
    assert json.loads(Path("ten-days.json").read_text())["estimates"][0]["converged"]


def test_the_random_intercepts_page(follow):
    spreads = follow("analyst/random-intercepts.md")["spreads"]
    assert 0 <= spreads["group_sd"] < spreads["residual_sd"]


def test_the_survival_page(follow):
    survival = follow("analyst/survival.md")["survival"]
    assert (survival[:, 0] > survival[:, 1]).all() and Path("curves.html").exists()


def test_the_python_page(follow):
    assert follow("analyst/python.md")["search"].best_estimator_[-1].converged_


def test_the_readme(follow):
    fit = follow("../README.md", start="## Use it")["fit"]
    assert fit.coef_.nonzero()[0].tolist() == [0, 1]
    assert Path("stays.html").exists()
