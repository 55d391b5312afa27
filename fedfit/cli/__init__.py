"""The command line. Commands import their libraries when they run, so that --help is quick."""

import io
import sys
from typing import Annotated

import typer

from fedfit.cli import certs, data, demo, fit, operate, reproduce, server, site, steward, survival
from fedfit_common import __version__
from fedfit_common.text import printable

# Plain help: loading Rich's renderer would take longer than all the rest.
app = typer.Typer(
    name="fedfit",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
site_app = typer.Typer(no_args_is_help=True, help="Run a site, and decide what may leave it.")
server_app = typer.Typer(no_args_is_help=True, help="Run the server that coordinates the sites.")
app.add_typer(site_app, name="site")
app.add_typer(server_app, name="server")

# Commands, in the order that --help lists them.
app.command()(fit.fit)
app.command()(fit.predict)
app.command()(fit.report)
app.command()(fit.compare)
app.command()(data.describe)
app.command()(survival.survival)
app.add_typer(demo.app, name="demo")
app.command()(reproduce.reproduce)
app.command()(certs.certs)
site_app.command()(site.serve)
site_app.command()(site.page)
site_app.command()(data.check)
site_app.command()(steward.studies)
site_app.command()(steward.approve)
site_app.command()(steward.reject)
site_app.command()(steward.exposure)
site_app.command()(steward.reset)
site_app.command()(steward.key)
site_app.command()(site.audit)
site_app.add_typer(site.token_app, name="token")
server_app.command()(server.serve)
server_app.add_typer(operate.app)
server_app.command("recover-admin")(server.recover_admin)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fedfit {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Robust and quantile regression across sites that cannot pool their rows."""


def main() -> None:
    """Exit status: 0 done, 1 failed, 2 wrong usage, 3 not converged, 4 partly refused."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label that it cannot encode is spelled out
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except Exception as error:
        from fedfit_common.errors import DataError, FedfitError

        if not isinstance(error, FedfitError | OSError):
            raise
        message = str(error)
        if isinstance(error, DataError) and error.private:
            message += f"\n{error.private}"
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        sys.exit(f"Error: {printable(message)}")
