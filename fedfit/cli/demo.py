"""`fedfit demo`: a server, sites and the dashboard on this machine."""

import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

Port = Annotated[int, typer.Option(min=0, max=65535, help="The dashboard's. 0 takes a free one.")]
Stay = Annotated[
    bool | None, typer.Option(help="Keep the dashboard up afterwards.  [default: in a terminal]")
]


def _stays(stay: bool | None) -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty() if stay is None else stay


@app.callback(invoke_without_command=True)
def demo(context: typer.Context, port: Port = 0, stay: Stay = None) -> None:
    """Run a server, sites and the dashboard on this machine."""
    if context.invoked_subcommand is None:
        from fedfit.demo import tour

        raise typer.Exit(0 if tour.hospitals(port, _stays(stay)) else 3)
    if port or stay is not None:
        context.fail(f"Options go after `{context.invoked_subcommand}`.")


@app.command()
def beijing(
    data: Annotated[
        Path, typer.Option(exists=True, file_okay=False, help="The folder of PRSA_Data_*.csv.")
    ],
    port: Port = 0,
    stay: Stay = None,
) -> None:
    """Fit Beijing's air quality, with a site for each station."""
    from fedfit.demo import tour

    raise typer.Exit(0 if tour.beijing(data, port, _stays(stay)) else 3)


@app.command("data")
def write_data(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="Where to write.")],
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Write the example hospitals' tables, two studies and a policy."""
    from fedfit.demo.data import PATIENTS, write_example

    write_example(folder, seed)
    typer.echo(f"Wrote {', '.join(PATIENTS)} to {folder}")
