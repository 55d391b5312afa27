"""One round over 12 site processes beside Flower's, and a whole study over slow links."""

import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.deployment import deployed
from benchmarks.harness import BEIJING, ROOT, duration, header, peer, row
from fedfit.experiments.simulations import low_rank
from fedfit_common.study.definition import Study
from tests.server.federation import POLICY
from tests.support import free_port

SITES, ROWS, PASSES = 12, 1023, 3


def round_time(files: list[Path], *, rest: bool, masks: bool) -> tuple[float, int]:
    """The median time and reply size of the gradient rounds in six studies, after a first."""
    policy = f"masks = {str(masks).lower()}\n{POLICY}"
    with deployed(files, rest=rest, policy=policy) as (client, _):
        client.fit(Study(threshold=1.3, alpha=0.05))
        rounds = [
            round
            for threshold in np.linspace(1.5, 2.5, 6)
            for round in client.fit(Study(threshold=threshold, alpha=0.05)).result.rounds
            if round.questions == ["gradient"]
        ]
    received = [traffic.received for round in rounds for traffic in round.sites.values()]
    return statistics.median(round.seconds for round in rounds), statistics.median_low(received)


def beside_flower(folder: Path) -> None:
    sample = low_rank(SITES * ROWS, (24, 8), "t2.1")
    files = [folder / f"{number}.npz" for number in range(SITES)]
    for number, file in enumerate(files):
        np.savez(file, X=sample.x[number::SITES], y=sample.y[number::SITES])
    header("One round, 12 processes", "Median", "Range", "Over Flower's", "Bytes a reply")
    flower: list[float] = []
    ours = defaultdict(list)
    for _ in range(PASSES):  # in turns, because 13 processes on a few cores time unevenly
        if outcome := peer("flower.py", free_port(), *files):
            flower.append(outcome["seconds"])
        for masks, rest in itertools.product((False, True), (True, False)):
            title = f"fedfit, {'REST' if rest else 'dialled out'}{', masked' * masks}"
            ours[title].append(round_time(files, rest=rest, masks=masks))
    if flower:
        row("Flower, streaming gRPC", *spread(flower), "", "")
    for title, outcomes in ours.items():
        times, sizes = zip(*outcomes, strict=True)
        share = f"{statistics.median(times) / statistics.median(flower):.2f}" if flower else ""
        row(title, *spread(times), share, f"{sizes[0]:,}")


def spread(times: Sequence[float]) -> tuple[str, str]:
    return duration(statistics.median(times)), f"{duration(min(times))} to {duration(max(times))}"


def over_slow_links() -> None:
    files = ROOT / "fedfit" / "demo" / "files"
    policy = (files / "beijing-policy.toml").read_text()
    study = Study.from_toml(files / "beijing.toml").model_copy(update={"dataset": None})
    header("Tuned Beijing fit, delay each way", "Submission to result", "Rounds")
    for delay in (0, 0.05):
        stations = sorted(BEIJING.glob("*.csv"))
        with deployed(stations, rest=False, policy=policy, delay=delay) as (client, _):
            start = time.perf_counter()
            model = client.fit(study)
            row(f"{delay * 1000:.0f} ms", duration(time.perf_counter() - start), model.n_rounds)


def main() -> None:
    with TemporaryDirectory() as folder:
        beside_flower(Path(folder))
    if BEIJING.is_dir():
        over_slow_links()
