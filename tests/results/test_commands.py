import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import fedfit
from fedfit.cli import main
from fedfit_client.site import Site
from tests import support

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def study(cli, stays):
    """Writes a study file beside stays.csv."""
    stays.to_csv("stays.csv", index=False)

    def write(settings=""):
        Path("study.toml").write_text(f'formula = "days ~ ward + age"\n{settings}')
        return "study.toml"

    return write


def test_fit_writes_all_that_was_asked_for(cli, study, stays):
    outputs = ["--out", "m.json", "--csv", "table.csv", "--report", "report.html"]
    status, out, err = cli(
        "fit", study(), "stays.csv", "--split-by", "hospital", "--json", *outputs
    )
    printed, model = json.loads(out), fedfit.load("m.json")
    assert status == 0 and printed["converged"] is True
    assert list(printed["coefficients"].values()) == [model.intercept, *model.coef]
    assert next(iter(printed["coefficients"])) == "Intercept"
    assert [line.split()[:2] for line in err.splitlines()] == [
        ["round", str(number + 1)] for number in range(printed["rounds"])
    ]
    assert Path("table.csv").read_text() == model.summary().to_csv()
    assert "3 (north, south, west)" in Path("report.html").read_text()
    assert cli("report", "m.json", "--csv", "table.csv").out == f"{model.summary()}\n"
    assert cli("fit", study(), "stays.csv", "-q", *outputs).err == ""

    stays.loc[1, "age"] = np.nan
    stays.drop(columns="days").to_csv("new.csv", index=False)
    status, out, err = cli("predict", "m.json", "new.csv")
    predicted = pd.read_csv(io.StringIO(out), skip_blank_lines=False).prediction.to_numpy()
    assert predicted == pytest.approx(fedfit.load("m.json").predict(stays), nan_ok=True)
    assert status == 0 and "No prediction for 1 of the rows" in err


@pytest.mark.parametrize(
    ("example", "file", "column", "sites", "least"),
    [
        ("length-of-stay.toml", "azpro.csv", "hospital", 17, 1.1595709),
        ("birthweight.toml", "opt.csv", "Clinic", 4, 229.1455),
    ],
)
def test_raw_files_split_into_sites_give_the_pooled_answer(
    cli, example, file, column, sites, least
):
    study, data = fedfit.Study.from_toml(EXAMPLES / example), support.shared_data(file)
    fit = ["fit", EXAMPLES / example, data, "--json"]
    split = json.loads(cli(*fit, "--split-by", column, "--out", "m.json").out)
    assert split["converged"] and len(split["sites"]) == sites
    assert split["coefficients"] == pytest.approx(json.loads(cli(*fit).out)["coefficients"], 1e-8)
    table = pd.read_csv(data)
    r = table[study.columns[0]] - fedfit.load("m.json").predict(data)
    assert least <= (r * (study.quantile - (r < 0))).mean() <= 1.01 * least

    Path("squared.toml").write_text(f'formula = "{study.formula}"\nloss = "squared"')
    squared = json.loads(cli("fit", "squared.toml", data, "--split-by", column, "--json").out)
    assert squared["coefficients"] == pytest.approx(
        dict(smf.ols(study.formula, table).fit().params)
    )


def test_engels_predictions_do_not_cross(cli):
    cli("fit", EXAMPLES / "engel.toml", support.shared_data("engel.csv"), "--out", "m.json")
    Path("poor.csv").write_text("income\n100\n")
    header, row = cli("predict", "m.json", "poor.csv").out.splitlines()
    assert header == "prediction @ 0.1,prediction @ 0.5,prediction @ 0.9"
    assert list(map(float, row.split(","))) == pytest.approx([136.0, 137.5, 150.3], abs=0.1)


def test_the_sparse_example_selects_the_true_columns(cli):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(500, 30))).add_prefix("v")
    x.assign(y=x.v3 - x.v7 + rng.normal(size=500)).to_csv("wide.csv", index=False)
    printed = json.loads(cli("fit", EXAMPLES / "sparse.toml", "wide.csv", "--json").out)
    assert [row["term"] for row in printed["estimates"][0]["inference"]][1:] == ["v3", "v7"]


def test_one_round_is_not_converged_in_every_output_and_the_exit_status(cli, study):
    fit = ["fit", study("quantile = 0.9\nmax_rounds = 1"), "stays.csv"]
    status, out, err = cli(
        *fit, "--json", "--out", "m.json", "--report", "r.html", "--csv", "t.csv"
    )
    assert status == 3 and json.loads(out)["converged"] is False and "NOT CONVERGED" in err
    assert "NOT CONVERGED" in Path("r.html").read_text()
    assert not pd.read_csv("t.csv").converged.any()
    for command in [fit, ["report", "m.json"], ["predict", "m.json", "stays.csv"]]:
        status, _, err = cli(*command)
        assert status == 3 and "NOT CONVERGED" in err


@pytest.mark.parametrize("setting", ["quantile = 0", "quantile = 1", "quantile = 50", "alpha = -1"])
def test_wrong_settings_are_refused_before_any_site_is_asked(cli, study, setting, monkeypatch):
    monkeypatch.setattr(Site, "handle", lambda *_: pytest.fail("a site was asked"))
    status, out, err = cli("fit", study(setting), "stays.csv")
    assert (status, out) == (1, "")
    assert err.startswith(f"Error: study.toml: {setting.split()[0]}: must be")


def test_four_rows_give_the_reason_for_no_standard_errors(cli):
    Path("s.toml").write_text('formula = "y ~ a + b"\nstandard_errors = true')
    Path("four.csv").write_text("y,a,b\n1,1,0\n3.1,2,1\n7.9,3,5\n6.2,4,2\n")
    status, out, _ = cli("fit", "s.toml", "four.csv")
    assert status == 0 and "No standard errors: 4 rows are too few" in out
    printed = json.loads(cli("fit", "s.toml", "four.csv", "--json").out)
    assert (
        len(printed["coefficients"]) == 3 and "too few" in printed["estimates"][0]["no_inference"]
    )


def test_a_rehearsal_applies_the_policy(cli, study):
    fit = ["fit", study(), "stays.csv", "--split-by", "hospital", "--json"]
    Path("policy.toml").write_text("")
    rehearsed = json.loads(cli(*fit, "--policy", "policy.toml", "--out", "m.json").out)
    free = json.loads(cli(*fit).out)
    assert rehearsed["coefficients"] == pytest.approx(free["coefficients"], abs=0.15)
    model = fedfit.load("m.json")  # one row lies beyond the threshold, and gets cover
    assert model.result.guarded and not model.exact and "Not exact" in str(model.summary())
    Path("policy.toml").write_text('columns = ["days", "age"]')
    status, _, err = cli(*fit, "--policy", "policy.toml")
    assert status == 1 and "ward" in err


def test_refused_standard_errors_show_in_the_exit_status(cli):
    x = np.linspace(0, 1, 400)
    pd.DataFrame({"x": x, "y": np.sin(99 * x) + 12 * (x == 0)}).to_csv("far.csv")
    Path("policy.toml").write_text("")
    Path("far.toml").write_text('formula = "y ~ x"\nloss = "squared"')
    assert cli("fit", "far.toml", "far.csv").status == 0
    status, out, err = cli("fit", "far.toml", "far.csv", "--policy", "policy.toml")
    assert status == 4 and "Intercept" in out and "No standard errors" in err


def test_the_same_study_runs_on_a_server(cli, study, services, monkeypatch):
    fit, env = (
        ["fit", study(), "--json"],
        {"FEDFIT_SERVER_ADMIN_TOKEN": support.TOKEN},
    )
    Path("policy.toml").write_text('columns = "all"\n[standing_rule]')
    lead = ["--lead-data", "stays.csv", "--lead-policy", "policy.toml"]
    server = services.add("server", "server", "serve", *lead, env=env).start()
    server.ready()
    monkeypatch.setenv("FEDFIT_TOKEN", support.TOKEN)
    status, out, err = cli(*fit, "--server", server.url)
    remote, local = json.loads(out), json.loads(cli(*fit, "stays.csv").out)
    assert status == 0 and err.count("round") == remote["rounds"]
    assert remote["coefficients"] == pytest.approx(local["coefficients"], abs=0.15)
    assert cli(*fit, "--server", server.url, "--token", "not-the-admins-token").status == 1


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 2, "either data files or --server"),
        (["stays.csv", "--server", "URL"], 2, "either data files or --server"),
        (["--server", "URL", "--split-by", "ward"], 2, "not for --server"),
        (["stays.csv", "--out", "no/m.json"], 2, "existing folder"),
        (["stays.csv", "--out", "study.toml"], 2, "would be overwritten"),
        (["--csv", "stays.csv", "other.csv"], 2, "stays.csv looks like data"),
        (["absent.csv"], 1, "absent.csv: there is no such file"),
        (["stays.csv", "--policy", "absent.toml"], 1, "absent.toml: No such file"),
        (["stays.csv", "--split-by", "\x1b[2J"], 1, "\\x1b[2J"),
    ],
)
def test_mistakes_get_one_clear_message_and_cost_no_file(cli, study, arguments, status, cause):
    before = Path("stays.csv").read_bytes()
    outcome = cli("fit", study(), *arguments)
    assert outcome.status == status and cause in outcome.err
    assert Path("stays.csv").read_bytes() == before


def test_a_terminal_gets_a_live_display_that_leaves_standard_output_alone(cli, study, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    _, out, err = cli("fit", study(), "stays.csv", "--json")
    assert f"round {json.loads(out)['rounds']:>3}" in err and "\x1b[2K" in err


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "pydantic", "rich", "httpx"}),
        (["fit", "study.toml", "stays.csv"], {"sklearn", "plotly", "fastapi"}),
    ],
)
def test_commands_import_only_what_they_need(study, arguments, unwanted):
    study()
    command = [sys.executable, "-X", "importtime", "-m", "fedfit", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported and not imported & unwanted


def test_version_and_public_names(cli):
    assert cli("--version").out == f"fedfit {fedfit.__version__}\n"
    assert all(getattr(fedfit, name) for name in fedfit.__all__)


def test_a_label_that_the_output_cannot_encode_is_spelled_out(tmp_path, monkeypatch):
    (tmp_path / "wards.csv").write_text("ward,days\nSüd,1\nNord,2\n", "utf-8")
    out = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", out)
    monkeypatch.setattr("sys.argv", ["fedfit", "describe", str(tmp_path / "wards.csv")])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert rb"S\xfcd" in out.buffer.getvalue()
