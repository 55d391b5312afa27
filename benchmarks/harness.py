"""Timing, tables, and running a peer in its own environment."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", str(ROOT / ".venv-peers" / "bin" / "python"))
BEIJING = Path(os.environ.get("BEIJING", ROOT.parent / "shared" / "data" / "beijing"))


def timed[T](work: Callable[[], T], repeats: int = 7) -> tuple[float, T]:
    """The median time, after one call to warm up."""
    outcome, times = work(), []
    for _ in range(repeats):
        start = time.perf_counter()
        outcome = work()
        times.append(time.perf_counter() - start)
    return statistics.median(times), outcome


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def peer(script: str, *arguments: object) -> dict[str, Any] | None:
    """What the script prints last, as JSON. None, with a note, where it cannot run."""
    program = "Rscript" if script.endswith(".R") else PEERS_PYTHON
    command = [program, str(ROOT / "benchmarks" / "peers" / script), *map(str, arguments)]
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", "").strip().rpartition("\n")[2] or error
        row(f"{script} {arguments[0]}", f"did not run: {cause}")
        return None
    return json.loads(output.splitlines()[-1])
