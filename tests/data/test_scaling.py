"""Designs on disk and on a Dask cluster give the fit that memory gives."""

import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from fedfit.local import fit_local
from fedfit_client.data.loading import load
from fedfit_client.privacy.policy import Policy
from fedfit_common.errors import DataError, Refused
from fedfit_common.study.definition import Study
from fedfit_server.federation.federation import Journal
from tests.data.helpers import stays
from tests.support import environment

STUDY = Study(formula="cost ~ age * ward + weight", quantile=0.8, where="age > 20", holdout=0.25)
POLICY = Policy(id_column="patient")


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    frame = stays(2400).assign(patient=np.arange(2400) // 2, rare=np.arange(2400) == 7)
    for part in range(2):
        frame[1200 * part :][:1200].to_parquet(folder / f"{part}.parquet", row_group_size=600)
    return folder


def fit(dataset, study=STUDY, journal=None, policy=POLICY):
    result = fit_local(study, {"site": dataset}, journal, policy)
    [estimate] = result.estimates
    assert result.guarded and estimate.converged
    errors = np.diag(estimate.inference.covariance) ** 0.5
    return pytest.approx([*estimate.coef, *errors, estimate.held_out.rmse], rel=1e-7)


def test_a_design_on_disk(parts):
    assert fit(load(parts, memory="1kB")).expected == fit(load(parts))


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster


@pytest.mark.slow
def test_a_cluster_with_guards_on_even_if_a_worker_is_killed(parts, cluster):
    dataset, in_memory = load(parts, scheduler=cluster.scheduler_address), fit(load(parts))
    assert fit(dataset).expected == in_memory
    client, killed = dataset.table.cluster.client, []

    class Killer(Journal):
        def record(self, round, totals):
            if round.number == 5:
                holder = next(worker for worker, held in client.has_what().items() if held)
                killed.append(client.run(os.getpid, workers=[holder])[holder])
                os.kill(killed[0], signal.SIGKILL)

    assert fit(dataset, journal=Killer()).expected == in_memory
    assert killed
    with pytest.raises(Refused):
        fit(dataset, Study(formula="cost ~ age + rare"))
    with pytest.raises(DataError, match="in one Parquet row group"):
        fit(dataset, Study(formula="cost ~ weight"), policy=Policy(id_column="age"))
    client.close()
    with pytest.raises(DataError, match="cluster did not finish"):
        fit(dataset)


MEASURE = """
import resource, sys
from fedfit.local import fit_local, Study
from fedfit_client.data.loading import load

def memory(key):
    return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if key in line)

path, small, cap = sys.argv[1], sys.argv[2], int(sys.argv[3])
study = Study(formula="y ~ .", loss="squared")
fit_local(study, {"site": load(small)})
before = memory("VmRSS")
if cap:
    resource.setrlimit(resource.RLIMIT_DATA, (memory("VmData") + cap,) * 2)
result = fit_local(study, {"site": load(path, memory=cap // 4 or "100GB")})
print(memory("VmHWM") - before, result.estimates[0].coef[0])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_near_the_design_or_below_a_cap(tmp_path):
    x = np.random.default_rng(0).normal(size=(1_500_000, 60)).round(2)
    x[:, 1] += 2000  # far from zero, so that blocks subtract an offset
    frame = pd.DataFrame(x).add_prefix("x").assign(y=3 * x[:, 0] + 1)
    frame.to_parquet(tmp_path / "large.parquet")
    frame[:500].to_parquet(tmp_path / "small.parquet")

    def run(cap):
        files = tmp_path / "large.parquet", tmp_path / "small.parquet"
        command = [sys.executable, "-c", MEASURE, *files, str(cap)]
        growth, slope = map(float, subprocess.check_output(command, env=environment()).split())
        assert slope == pytest.approx(3)
        print(f"cap {cap:,}: memory grew by {growth / x.nbytes:.2f} times the design")
        return growth

    assert run(cap=0) < 1.3 * x.nbytes
    run(cap=x.nbytes // 2)
