"""What the demo does and says: the example hospitals, or the Beijing stations."""

import signal
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from fedfit.demo import data
from fedfit.demo.processes import deploy
from fedfit.experiments.stations import station_files
from fedfit.local import fit_local
from fedfit.progress import ProgressDisplay
from fedfit.remote import Client
from fedfit_client.data.loading import load
from fedfit_common.study.definition import Study
from fedfit_common.text import printable
from fedfit_server.results.layout import count
from fedfit_server.results.result import Result
from fedfit_server.results.statistics import coefficients
from fedfit_server.results.summary import alerts

console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)


def hospitals(port: int, stay: bool) -> bool:
    """Returns whether every fit converged."""
    names = ("monitoring", "stays")
    with _scratch() as folder:
        console.print("Generating heavy-tailed data from models whose coefficients are known.")
        data.write_example(folder)
        sites = {site: [str(folder / site / f"{n}.csv") for n in names] for site in data.PATIENTS}
        with _federation(sites, folder / "policy.toml", folder, port, stay) as client:
            results = [_fit(client, folder / f"{name}.toml") for name in names]
            with console.status("Fitting single sites on their own, to compare"):
                table = _accuracy(results, folder)
            console.print("\nDistance of the coefficients from the truth, relative", style="bold")
            console.print(table)
    return all(result.converged for result in results)


def beijing(source: Path, port: int, stay: bool) -> bool:
    """Returns whether the fit converged."""
    sites = {station: [f"air={file}"] for station, file in station_files(source).items()}
    with _scratch() as folder:
        policy = data.copy_file("beijing-policy.toml", folder)
        with _federation(sites, policy, folder, port, stay) as client:
            result = _fit(client, data.copy_file("beijing.toml", folder))
            if (held := result.estimates[0].held_out) and held.rmse is not None:
                console.print(
                    f"On {held.rows:,} held-out days, with PM2.5 scaled to [0, 1]: "
                    f"RMSE {held.rmse:.4f}, MAE {held.mae:.4f}."
                )
    return result.converged


@contextmanager
def _scratch() -> Iterator[Path]:
    """A folder that is also removed when a signal asks the demo to end."""
    for stop in signal.Signals:
        if stop.name in ("SIGTERM", "SIGHUP"):  # by name, since Windows has no SIGHUP
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    with TemporaryDirectory(prefix="fedfit-demo-") as folder:
        yield Path(folder)


@contextmanager
def _federation(
    sites: Mapping[str, Sequence[str]], policy: Path, folder: Path, port: int, stay: bool
) -> Iterator[Client]:
    console.print(f"Starting a server and {count(len(sites), 'site')}, with every guard on.")
    with deploy(sites, policy, folder, port) as deployment:
        console.print(f"Dashboard: {deployment.sign_in_link}")
        yield deployment.client
        if not stay:
            console.print("\nDone. In a terminal, or with --stay, the dashboard stays up.")
            return
        with suppress(KeyboardInterrupt):
            console.print("\nThe dashboard is up until you press Ctrl-C. This link signs in:")
            console.print(deployment.sign_in_link, style="bold")
            while True:
                time.sleep(60)


def _fit(client: Client, file: Path) -> Result:
    study = Study.from_toml(file)
    console.print(f"\n{study.name}", style="bold")
    start = time.perf_counter()
    with ProgressDisplay() as progress:
        result = client.fit(study, progress, progress.waiting).result
    facts = [count(result.rows, "observation"), count(len(result.rounds), "round")]
    if (rank := result.rank(result.estimates[0])) is not None:
        facts.append(f"rank {rank}")
    console.print(f"{', '.join(facts)}, {time.perf_counter() - start:.1f} s.")
    for alert in alerts(result):
        console.print(printable(alert), style="red")
    return result


def _accuracy(results: list[Result], folder: Path) -> Table:
    """The demo made the data, so it can also fit a site's file by itself."""
    by_size = sorted(data.PATIENTS, key=data.PATIENTS.__getitem__)
    alone = {"Largest site alone": by_size[-1], "Smallest site alone": by_size[0]}
    table = Table("Study", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in (f"All {len(by_size)} sites", *alone):
        table.add_column(heading, justify="right")
    for result in results:
        study = result.plan.study
        files = {site: folder / site / f"{study.dataset}.csv" for site in alone.values()}
        own = [fit_local(study, {site: load(file)}) for site, file in files.items()]
        table.add_row(study.name, *map(_distance, [result, *own]))
    return table


def _distance(result: Result) -> str:
    if not result.structure.listed:
        pairs = list(
            zip(result.estimates[0].coef.tolist(), data.true_matrix().ravel().tolist(), strict=True)
        )
    else:
        pairs = [
            (row.estimate, data.true_stay_coefficients(quantile)[row.term])
            for quantile, estimate in zip(data.QUANTILES, result.estimates, strict=True)
            for row in coefficients(result, estimate)
        ]
    fitted, truth = np.transpose(pairs)
    distance = np.linalg.norm(fitted - truth) / np.linalg.norm(truth)
    return f"{distance:.1%}" + " (not converged)" * (not result.converged)
