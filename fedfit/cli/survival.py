"""`fedfit survival`."""

from pathlib import Path
from typing import Annotated

import typer

from fedfit.cli import options
from fedfit.cli.fit import Json, check_outputs
from fedfit_common.text import printable


@options.given(options.Sites)
def survival(
    sites: options.Sites,
    study: Annotated[
        str, typer.Argument(metavar="STUDY", help="A TOML file, or a formula: Surv(t, s) ~ group.")
    ],
    at: options.Times = None,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the plot as an HTML page.")
    ] = None,
) -> None:
    """Kaplan-Meier curves by group, with medians and the log-rank test."""
    from fedfit import output
    from fedfit_server.results.layout import as_text

    check_outputs([plot], [*(sites.files or ()), *filter(None, [sites.policy])])
    curves = sites.analyse(study, "survival")
    if plot:
        output.write(plot, curves.plot().to_html())
    if as_json:
        text = curves.model_dump_json(indent=2)
    else:
        text = curves.to_csv(at) if as_csv else as_text(curves.sections(at), [])
    print(printable(text).rstrip("\n"))
