import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from fedfit import describe
from fedfit.cli import app
from fedfit.local import federate
from fedfit.sources import read_sites
from fedfit_client.data.dataset import Limits
from fedfit_client.data.loading import from_frame
from fedfit_common.errors import Refused, Rule, StudyError
from fedfit_common.protocol.setup import Describe
from fedfit_common.study.definition import Study
from fedfit_server.analyses.describe import describe as table_one
from fedfit_server.federation.federation import Federation
from tests.data.helpers import stays
from tests.privacy.helpers import Sites
from tests.support import fedfit

STAYS = stays(300).assign(weight=lambda frame: frame.weight.mask(frame.index % 9 == 0))
PARTS = {"a": STAYS[:100], "b": STAYS[100:200], "c": STAYS[200:]}


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "policy.toml").write_text('columns = "all"')
    return tmp_path / "policy.toml"


@pytest.mark.parametrize("guarded", [False, True])
def test_figures_are_those_of_pandas(guarded, policy):
    table = describe(PARTS, policy=policy if guarded else None)
    for profile, frame in (table.overall, STAYS), (table.sites["b"], PARTS["b"]):
        assert profile.rows.value == len(frame)
        for column in "age", "weight", "cost":
            found = profile.numbers[column]
            assert (found.mean, found.sd) == pytest.approx(
                tuple(frame[column].agg(["mean", "std"]))
            )
            assert profile.missing[column].value == frame[column].isna().sum()
        counts = {level: count.value for level, count in profile.levels["ward"].items()}
        assert counts == dict(frame.ward.value_counts())
    assert not table.mismatches
    assert table.to_frame().loc["Rows", "Overall"] == "300"


def test_a_study_is_described_on_its_own_rows():
    table = describe(PARTS, {"formula": "cost ~ weight + C(stage)", "where": "age > 40"})
    eligible = STAYS.query("age > 40")
    assert table.columns == ["cost", "weight", "stage"]
    assert table.overall.numbers["cost"].mean == pytest.approx(eligible.dropna().cost.mean())
    assert table.overall.missing["weight"].value == eligible.weight.isna().sum()
    assert list(table.overall.levels["stage"]) == ["1", "2", "10"]


def test_a_large_offset_keeps_the_spread():
    times = 1.7e12 + np.arange(24.0)
    found = describe([{"t": times[:9]}, {"t": times[9:]}]).overall.numbers["t"]
    assert found.sd == pytest.approx(times.std(ddof=1))


def test_other_units_and_other_kinds_are_pointed_out():
    pounds = PARTS["b"].assign(weight=PARTS["b"].weight * 2.2, stage="late", ward=None)
    table = describe(PARTS | {"b": pounds.drop(columns="smoker")})
    [mismatch] = table.mismatches
    assert mismatch.startswith("weight may be in another unit at site b")
    assert "!! weight may be" in str(table) and mismatch in table.to_csv()
    assert table.sites["b"].missing["ward"].value == 100
    notes = " ".join(table.notes)
    assert "site b: column 'stage' holds text" in notes and "no column 'smoker'" in notes


def test_small_groups_and_outliers_are_withheld_where_they_stand_out(policy):
    first = PARTS["a"].index
    rare = PARTS["a"].assign(
        smoker=np.where(first < 2, "Yes", "No"),
        stage=1.0 * (first < 2),
        age=PARTS["a"].age.mask(first == 0),
        cost=PARTS["a"].cost.mask(first == 0, 1e7),
    )
    table = describe(PARTS | {"a": rare}, policy=policy)
    site = table.sites["a"]
    assert str(site.levels["smoker"]["Yes"]) == "<3" and not table.exact
    assert str(site.missing["age"]) == "<3"
    assert site.numbers["stage"].mean is site.numbers["cost"].mean is None
    others = STAYS[100:]  # over all sites the level is not small, but the outlier stands out
    assert table.overall.levels["smoker"]["Yes"].value == (others.smoker == "Yes").sum() + 2
    assert table.overall.numbers["cost"].mean == pytest.approx(others.cost.mean())
    assert table.overall.numbers["cost"].partial


def test_counts_are_in_patients_and_only_for_levels_that_a_survey_lists():
    frame = pd.DataFrame(
        {"patient": np.arange(90) // 10, "g": ["a"] * 20 + ["b"] * 30 + ["c"] * 40}
    )
    dataset = from_frame(frame).restrict(None, "patient")
    question = Describe(study=Study(), levels={"g": ("a", "b", "c")})
    sums = Federation(Sites([frame], id_column="patient").links).ask(question)
    assert list(sums["counts_small"]) == [1, 0, 0] and sums["counts"][0] == 0
    with pytest.raises(StudyError):
        dataset.tell(question, Limits(3, max_levels=2))
    with pytest.raises(StudyError):  # b, asked for alone, would give a away
        dataset.tell(Describe(study=Study(), levels={"g": ("b",)}), Limits(3))


def test_a_site_that_refuses_to_stand_alone_leaves_the_rest():
    class Shy(Federation):
        def ask(self, question, sites=None):
            if sites == ["c"]:
                raise Refused("c", "size: not on its own", Rule.SIZE)
            return super().ask(question, sites)

    table = table_one(Shy(federate(Study(), read_sites(PARTS)).links), Study())
    assert table.lines()[0] == ["Rows", "300", "100", "100", "withheld"]
    assert table.notes == ["Site c withheld its own figures (size: not on its own)."]


def test_describe_command(tmp_path):
    STAYS.replace("East", "=1+1").to_csv(tmp_path / "stays.csv", index=False)
    command = ["describe", str(tmp_path / "stays.csv"), "--split-by", "smoker"]
    shown = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert shown["sites"]["Yes"]["rows"]["value"] == (STAYS.smoker == "Yes").sum()
    assert "smoker" not in shown["columns"]
    lines = CliRunner().invoke(app, [*command, "--csv"]).stdout.splitlines()
    assert [line[0] for line in lines if "=1+1" in line] == ["'"]


def test_site_check_shows_what_was_read_and_why_a_study_fails(tmp_path):
    frame = STAYS.astype({"age": str}).assign(ward=STAYS.ward.replace("East", "\x1b[2JEast"))
    frame.loc[4, "age"] = "about 50"
    frame.to_csv(tmp_path / "stays.csv", index=False)
    (tmp_path / "study.toml").write_text('formula = "cost ~ weight + ward"')
    command = [
        "site",
        "check",
        str(tmp_path / "stays.csv"),
        "--study",
        str(tmp_path / "study.toml"),
    ]
    shown = CliRunner().invoke(app, command).stdout
    assert ["weight", "number", "34"] in [line.split()[:3] for line in shown.splitlines()]
    assert "The study can run" in shown and "266 rows" in shown and "\x1b" not in shown
    (tmp_path / "study.toml").write_text('formula = "cost ~ age"')
    failed = fedfit(*command)
    assert failed.returncode == 1
    assert "data row 5 has 'about 50'" in failed.stderr
