"""How fast the dashboard serves its pages with 1,000 runs, 100 sites and a 500-round run.

The store is filled with copies of two real fits. A real server process then serves it, and
keeps checking on its sites, which are all away.
"""

import os
import socket
import statistics
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from benchmarks.harness import duration, header, row
from fedfit.demo.data import write_example
from fedfit.local import fit_local
from fedfit_client.data.loading import load
from fedfit_common import __version__
from fedfit_common.protocol.status import Status
from fedfit_common.study.definition import Study
from fedfit_server.federation.rounds import Progress, Round, Totals, Traffic
from fedfit_server.results.result import Result
from fedfit_server.service.coordinator import open_store
from fedfit_server.service.records import Run
from fedfit_server.service.settings import Settings
from fedfit_server.service.store import Store
from fedfit_server.service.store.site_store import Enrolment

RUNS, SITES, ROUNDS, REQUESTS = 1000, 100, 500, 20
TOKEN = "a-token-for-the-benchmark"


def fill(folder: Path, runs: int, sites: int, rounds: int) -> dict[str, str]:
    """Returns the pages to time."""
    write_example(folder)
    data = {name: load(folder / "northgate" / f"{name}.csv") for name in ("monitoring", "stays")}
    matrix, quantiles = (
        fit_local(Study.from_toml(folder / f"{name}.toml"), {"northgate": dataset})
        for name, dataset in data.items()
    )
    store = open_store(Settings(state=folder))
    names = [f"hospital-{number:03}" for number in range(sites)]
    catalogues = {name: dataset.catalogue() for name, dataset in data.items()}
    for name in names:
        store.sites.put(Enrolment(name, None, None, f"digest-{name}"))
        status = Status(name=name, version=__version__, datasets=catalogues)
        store.sites.note_contact(name, datetime.now(UTC), status)
    for number in range(runs - 3):
        _add_run(store, f"{number:012x}", quantiles, names, 0)
    _add_run(store, "matrix", matrix, names, rounds)
    _add_run(store, "quantiles", quantiles, names, rounds)
    _add_run(store, "unfinished", quantiles, names, rounds, finished=False)
    store.close()
    return {
        "Overview": "/",
        "Runs, first page": "/runs",
        "Runs, last page": f"/runs?page={max(runs // 50, 1)}",
        "Unfinished run, 4 quantiles": "/runs/unfinished",
        "Finished run, 4 quantiles": "/runs/quantiles",
        "Finished run, 24 x 8 matrix": "/runs/matrix",
        "Two long runs side by side": "/compare?run=matrix&run=quantiles",
        "New study": "/studies/new",
    }


def _add_run(
    store: Store, id: str, result: Result, sites: list[str], rounds: int, finished: bool = True
) -> None:
    study = result.plan.study
    store.runs.add(
        Run(
            id=id,
            state="running",
            study=study.model_dump(mode="json"),
            sites=sites,
            submitted_by="admin",
            version=__version__,
            created_at=datetime.now(UTC),
        )
    )
    traffic = dict.fromkeys(sites, Traffic(0.01, 2000, 2000))
    for n in range(1, rounds + 1):
        progress = [Progress(1 + 1 / n, n**-3.0, 1 / n, 2, e.quantile) for e in result.estimates]
        round = Round(n, "fit", ["gradient"], 0.02, traffic, progress)
        store.runs.add_round(id, round, "", Totals(sums=[]))
    if finished:
        store.runs.move(
            id,
            "converged",
            result=result.model_copy(update={"sites": sites, "rounds": []}).model_dump_json(),
        )
    else:
        store.runs.move(id, "cancelled")


def main(runs: int = RUNS, sites: int = SITES, rounds: int = ROUNDS) -> None:
    with TemporaryDirectory() as folder:
        pages = fill(Path(folder), runs, sites, rounds)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        flags = [f"--state={folder}", f"--port={port}", "--log-level=error"]
        with subprocess.Popen(
            [sys.executable, "-m", "fedfit", "server", "serve", *flags],
            env=os.environ | {"FEDFIT_SERVER_ADMIN_TOKEN": TOKEN},
        ) as server:
            try:
                print(f"{runs:,} runs, {sites} sites, {rounds} rounds; {REQUESTS} requests a page")
                _time(f"http://127.0.0.1:{port}/dashboard", pages)
            finally:
                server.terminate()


def _time(url: str, pages: dict[str, str]) -> None:
    until_it_listens = httpx.HTTPTransport(retries=7)
    with httpx.Client(base_url=url, transport=until_it_listens, timeout=60) as client:
        client.post("/login", data={"token": TOKEN})
        header("Page", "First", "Median", "Slowest", "Size")
        for label, path in pages.items():
            responses = [client.get(path).raise_for_status() for _ in range(REQUESTS)]
            times = [response.elapsed.total_seconds() for response in responses]
            figures = map(duration, (times[0], statistics.median(times), max(times)))
            row(label, *figures, f"{len(responses[0].content) / 1000:.0f} kB")
