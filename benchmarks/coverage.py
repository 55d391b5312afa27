"""How often default 95% intervals hold the truth, for each of two slopes."""

from benchmarks.harness import header, row
from tests.methods.coverage import MODELS, PAIRED, SETTINGS, coverage

REPEATS = 2000


def cell(setting: str, model: dict[str, object]) -> str:
    shares = zip(*coverage(setting, model, REPEATS), strict=True)
    return ", ".join("withheld" if none > 0.95 else f"{100 * held:.1f}" for held, none in shares)


def main() -> None:
    header("Errors", *MODELS)
    for setting in SETTINGS:
        row(setting, *(cell(setting, model) for model in MODELS.values()))
    header("Model and data", "Coverage")
    for setting, (model, _) in PAIRED.items():
        row(setting, cell(setting, model))
