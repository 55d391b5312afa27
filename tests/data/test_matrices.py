import numpy as np
import pandas as pd
import pytest

import fedfit
from fedfit_client.data.loading import from_frame, load
from fedfit_common.errors import DataError
from tests.data.helpers import arrays, fitted, planned
from tests.support import shared_data

MATRIX = {"response": "y", "observation": ["month", "day"], "rows": "hour", "columns": ["u", "v"]}


def long_table(seed=0):
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product([["May", "June"], range(10), [2, 9, 10]])
    frame = pd.DataFrame(rng.normal(size=(60, 3)), index, ["y", "u", "v"])
    return frame.rename_axis(["month", "day", "hour"]).reset_index()


def by_response(x, y):
    return np.c_[y, x][np.lexsort([x.sum(axis=1).round(9), y.round(9)])]


def reshaped(frame, columns=("u", "v"), response="y", height=3):
    """For a table that is in order and has no gaps."""
    x = frame[list(columns)].to_numpy().reshape(-1, height * len(columns))
    return by_response(x, frame[response].to_numpy().reshape(-1, height).mean(axis=1))


def built(frame, *others, **settings):
    plan, notes = planned(frame, *others, **{"matrix": MATRIX} | settings)
    return by_response(*arrays(from_frame(frame).design(plan))), plan, notes


def test_rows_in_any_order_become_matrices():
    frame = long_table()
    rows, plan, _ = built(frame.sample(frac=1, random_state=0))
    np.testing.assert_allclose(rows, reshaped(frame))
    assert plan.axes == (["2", "9", "10"], ["u", "v"])
    assert plan.names((3, 2))[:3] == ["u[2]", "v[2]", "u[9]"]


def test_an_observation_with_a_gap_or_without_a_row_is_dropped():
    frame = long_table()
    rows, _, notes = built(frame.assign(v=frame.v.mask(frame.index == 1)).drop(index=4))
    np.testing.assert_allclose(rows, reshaped(frame[6:]))
    assert notes == ["Incomplete observations left out: 2."]


def test_gaps_take_the_pooled_mean_and_bounds_scale_the_mean_response():
    frame, other = long_table(), long_table(1)
    frame.loc[1, "v"] = frame.loc[4, ["y", "u", "v"]] = np.nan
    bounds = {"y": [-1, 1], "u": [0, 4]}
    rows, *_ = built(frame.drop(index=4), other, matrix=MATRIX | {"missing": "mean"}, bounds=bounds)
    filled = frame.fillna(pd.concat([frame, other])[["y", "u", "v"]].mean())
    np.testing.assert_allclose(rows, reshaped(filled.assign(y=(filled.y + 1) / 2, u=filled.u / 4)))


def test_a_doubled_row_or_a_site_without_an_hour_is_an_error():
    frame = long_table()
    with pytest.raises(DataError, match="same observation and the same matrix row"):
        fitted(frame, matrix=MATRIX | {"observation": "day"})
    with pytest.raises(DataError, match="site b: no row has 'hour' at '9'"):
        fitted(frame, frame[frame.hour != 9], matrix=MATRIX)


def test_ids_name_observations_across_studies_and_the_patient_id_may_be_the_key():
    frame = long_table().assign(patient=np.arange(60) // 3)
    dataset = from_frame(frame).restrict(None, "patient")
    matrix = MATRIX | {"observation": "patient"}
    whole = dataset.design(planned(dataset, matrix=matrix)[0])
    some = dataset.design(planned(dataset, matrix=matrix, where="day < 4")[0])
    responses = dict(zip(whole.ids, arrays(whole)[1], strict=True))
    assert len(some.ids) == 8
    assert [responses[id] for id in some.ids] == list(arrays(some)[1])
    with pytest.raises(DataError, match="no column 'patient'"):
        planned(dataset, matrix=matrix, where="patient == 3")


def test_each_site_holds_out_its_own_days_whatever_the_order_of_its_rows():
    frame = long_table()
    plan, _ = planned(frame, matrix=MATRIX, holdout=0.3)

    def held_out(frame, site):
        return set(from_frame(frame).design(plan, site).held_out.ids)

    assert len(held_out(frame, "a")) == 6
    assert held_out(frame, "a") == held_out(frame[::-1], "a") != held_out(frame, "b")


def test_new_observations_come_in_their_order_with_their_keys():
    frame = long_table()
    plan, _ = planned(frame, matrix=MATRIX, where="hour > 2")
    new = from_frame(frame[27:36].drop(columns="y", index=35)).new_rows(plan)
    assert new.keys == {"month": ["May", "June", "June"], "day": ["9", "0", "1"]}
    expected = frame.loc[[28, 29, 31, 32], ["u", "v"]].to_numpy().reshape(2, 4)
    np.testing.assert_allclose(new.x, [*expected, [np.nan] * 4])


def test_beijing_stations_are_prepared_as_pandas_would():
    paths = sorted(shared_data("beijing").iterdir())[:2]
    columns = ["SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP", "WSPM"]
    matrix = {"response": "PM2.5", "observation": ["year", "month", "day"], "rows": "hour"}
    stations = list(map(load, paths))
    plan, _ = planned(*stations, matrix=matrix | {"columns": columns, "missing": "mean"})
    frames = [pd.read_csv(path)[["PM2.5", *columns]] for path in paths]
    np.testing.assert_allclose(
        by_response(*arrays(stations[0].design(plan))),
        reshaped(frames[0].fillna(pd.concat(frames).mean()), columns, "PM2.5", 24),
        atol=1e-9,
    )


def test_a_study_key_below_the_matrix_table_is_sent_back_up():
    matrix = {"response": "y", "observation": "day", "rows": "hour", "columns": ["a"]}
    with pytest.raises(ValueError, match=r"'holdout' belongs to the study, so put it above"):
        fedfit.Study.parse({"matrix": matrix | {"holdout": 0.2}})
