"""`fedfit demo`: a server, sites and the dashboard on this machine."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Run a server, sites and the dashboard on this machine.")


@app.command()
def data(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="Where to write.")],
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Write the example hospitals' tables, two studies and a policy."""
    from fedfit.demo.data import PATIENTS, write_example

    write_example(folder, seed)
    typer.echo(f"Wrote {', '.join(PATIENTS)} to {folder}")
