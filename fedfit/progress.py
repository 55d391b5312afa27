"""The rounds of a run as they happen, on standard error."""

from collections import deque
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from fedfit_common.text import printable
from fedfit_server.federation.federation import Journal
from fedfit_server.federation.rounds import Round, Totals


class ProgressDisplay(Journal):
    """Use it in a `with` block. A terminal shows the latest rounds and clears them at the end;
    anything else gets a plain line for each round."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, force_jupyter=False)
        self._rounds: deque[Round] = deque(maxlen=8)
        self._spinner = Spinner("dots", "Fitting")
        self._live = Live(
            console=self._console, get_renderable=self._view, transient=True, redirect_stdout=False
        )

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()
        if self._rounds:
            self._log(_describe(self._rounds[-1]))

    def record(self, round: Round, totals: Totals) -> None:
        self.update(round)

    def update(self, round: Round) -> None:
        if self._rounds and self._rounds[-1].number == round.number:
            self._rounds[-1] = round
            return
        if self._rounds:  # only now is the round before known to be complete
            self._log(_describe(self._rounds[-1]))
        self._rounds.append(round)
        self._spinner.text = Text("Fitting")

    def waiting(self, message: str) -> None:
        """Say who the run waits for, until the next round arrives."""
        self._spinner.text = Text(printable(message))
        self._log(printable(message))

    def _log(self, line: str) -> None:
        if not self._console.is_interactive:
            self._console.out(line, highlight=False)

    def _view(self) -> Group:
        lines = (Text(_describe(r), "dim", no_wrap=True) for r in self._rounds.copy())
        return Group(*lines, self._spinner)


def _describe(round: Round) -> str:
    parts = [f"round {round.number:>3}  {round.phase:<9} {round.seconds * 1000:>7.1f} ms"]
    if progress := round.furthest:
        if progress.objective is not None:
            parts.append(f"objective {progress.objective:<11.6g}")
        parts.append(
            f"step {progress.step:.1e}" if progress.gap is None else f"gap {progress.gap:.1e}"
        )
        parts.append(f"size {progress.size}")
    return "  ".join(parts)
