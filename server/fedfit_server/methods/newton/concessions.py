"""What the method gives up when a site's guards object to a question."""

from dataclasses import dataclass, replace

from fedfit_common.errors import Refused
from fedfit_common.families import Family

_STEP = 0.7
_MAX_STEPS = 6


@dataclass(frozen=True)
class Concessions:
    steps: int = 0
    """How often the automatic threshold was lowered, because a few rows beyond it stood out."""
    weighted: bool = True
    """Whether Hessians may be weighted by row. In a rare level one row can take all the weight.
    The Gram matrix leads to the same optimum, in more rounds."""

    @property
    def threshold_share(self) -> float:
        return _STEP**self.steps

    def answers(self, loss: Family, automatic: bool, scale: float) -> list[str]:
        """The rules for which there is still something to give up."""
        if loss.uneven or not loss.robust:
            return ["level"] if self.weighted else []
        if not automatic or self.steps >= _MAX_STEPS:
            return []
        # Where rows are few the pilot overstates the scale, so even its 1.345 may clip too few.
        return ["clipped", "exposure"] if loss.width > 1.345 * scale else ["clipped"]

    def after(self, refusal: Refused) -> Concessions:
        if refusal.rule == "level":
            return replace(self, weighted=False)
        return replace(self, steps=self.steps + 1)

    def notes(self) -> list[str]:
        if not self.steps:
            return []
        return [
            f"The automatic threshold was lowered to {self.threshold_share:.0%} of its usual "
            "value, so that no row stands out beyond it."
        ]
