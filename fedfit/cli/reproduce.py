"""`fedfit reproduce`: the experiments of the two papers."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer


def reproduce(
    quick: Annotated[bool, typer.Option("--quick", help="Small designs, each once.")] = False,
    data: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="The folder of Beijing station files."),
    ] = None,
    out: Annotated[Path, typer.Option(file_okay=False, help="Where to write.")] = Path("papers"),
    repetitions: Annotated[
        int | None, typer.Option(min=1, help="Of each simulation, and of the Beijing split.")
    ] = None,
) -> None:
    """Run the papers' experiments, and write their tables and plots."""
    from fedfit_common.errors import FedfitError

    if find_spec("matplotlib") is None:
        raise FedfitError("the plots need matplotlib: install fedfit with its `experiments` extra")
    from fedfit.experiments.reproduce import FULL, QUICK, reproduce

    effort = QUICK if quick else FULL
    if repetitions:
        effort = effort._replace(splits=repetitions, repetitions=repetitions)
    if data is None:
        typer.echo("Leaving out Beijing: give --data with the stations' files.", err=True)
    if not quick:
        typer.echo("This takes some minutes; --quick takes seconds.", err=True)
    for section in reproduce(effort, data, out):
        typer.echo(section + "\n")
    typer.echo(f"Wrote {out / 'results.md'}, with its figures and each fit's numbers.")
