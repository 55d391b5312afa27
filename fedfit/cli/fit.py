"""The analyst's commands: fit, predict, report and compare."""

import re
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedfit.cli import options
from fedfit_common.paths import exists
from fedfit_common.text import printable

if TYPE_CHECKING:
    from fedfit.model import Model

NOT_CONVERGED, PARTLY_REFUSED = 3, 4

_OUR_HEADERS = rb"(term,.*,converged\n|(.*,)?(prediction|survival)( @ .*)?\n)?"

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by fit --out.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of the summary.")]
Report = Annotated[
    Path | None, typer.Option("--report", metavar="FILE", help="Write an HTML report.")
]
Csv = Annotated[
    Path | None, typer.Option("--csv", metavar="FILE", help="Write the coefficient table.")
]


@options.given(options.Sites)
def fit(
    sites: options.Sites,
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study, a TOML file.")],
    as_json: Json = False,
    out: Annotated[Path | None, typer.Option(metavar="MODEL", help="Save the model.")] = None,
    report: Report = None,
    csv: Csv = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
) -> None:
    """Fit a study on files, or on a server's sites.

    Exits with status 3 if the fit did not converge.
    """
    from fedfit.progress import ProgressDisplay

    check_outputs([out, report, csv], [study, *(sites.files or ()), *filter(None, [sites.policy])])
    _leave_non_convergence_to_the_summary()
    with ProgressDisplay(quiet) as display:
        model = sites.analyse(study, "fit", display)
    if out:
        model.save(out)
    _present(model, as_json, report, csv)


def report(
    model: ModelFile,
    as_json: Json = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an HTML report.")] = None,
    csv: Csv = None,
) -> None:
    """Show a saved model's summary, and write its report."""
    from fedfit.model import load

    check_outputs([out, csv], [model])
    _leave_non_convergence_to_the_summary()
    _present(load(model), as_json, out, csv)


def compare(one: ModelFile, other: ModelFile, as_json: Json = False) -> None:
    """Test two nested saved models against each other, by their likelihood ratio."""
    from fedfit import model

    _leave_non_convergence_to_the_summary()
    test = model.compare(model.load(one), model.load(other))
    print(test.model_dump_json(indent=2) if as_json else printable(str(test)))


def predict(
    model: ModelFile,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="New data; no response is needed.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")
    ] = None,
    site: Annotated[
        str | None, typer.Option(help="Whose effect to use, for a formula with site().")
    ] = None,
    at: options.Times = None,
) -> None:
    """Predict from a saved model.

    Writes CSV, with a line for each row or matrix.
    """
    from fedfit import output, prediction
    from fedfit.model import load

    check_outputs([out], [model, file])
    _leave_non_convergence_to_the_summary()
    fitted = load(model)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as cautions:
        predictions = prediction.predict(fitted.result, file, site, at)
    for caution in cautions:
        print(printable(f"Warning: {caution.message}"), file=sys.stderr)
    if out:
        output.write(out, predictions.to_csv())
    else:
        print(predictions.to_csv(), end="")
    if gaps := predictions.gaps:
        print(f"No prediction for {gaps:,} of the rows: inputs are missing.", file=sys.stderr)
    _exit_unless_whole(fitted)


def check_outputs(outputs: list[Path | None], inputs: list[Path]) -> None:
    """Before the work starts. `--csv *.csv` must not replace the first site's data, so a file of
    the inputs' kind is replaced only if its header shows that fedfit wrote it."""
    targets = [path for path in outputs if path]
    named = [path.resolve() for path in targets + inputs]
    for path in targets:
        if path.is_dir() if exists(path) else not path.parent.is_dir():
            raise typer.BadParameter(f"cannot write {path}: it needs a name in an existing folder")
        if named.count(path.resolve()) > 1:
            raise typer.BadParameter(f"{path} is named twice, so it would be overwritten")
        if path.is_file() and path.suffix in (source.suffix for source in inputs):
            with path.open("rb") as file:
                if not re.fullmatch(_OUR_HEADERS, file.readline(2**16)):
                    raise typer.BadParameter(f"{path} looks like data; delete it to replace it")


def _leave_non_convergence_to_the_summary() -> None:
    warnings.filterwarnings("ignore", "NOT CONVERGED")


def _present(model: Model, as_json: bool, report: Path | None, csv: Path | None) -> None:
    from fedfit import output

    summary = model.summary()
    if csv:
        output.write(csv, summary.to_csv())
    if report:
        model.report(report)
    print(summary.to_json() if as_json else summary, flush=True)
    _exit_unless_whole(model)


def _exit_unless_whole(model: Model) -> None:
    from fedfit_server.analyses.fit import Fit
    from fedfit_server.results.summary import alerts

    if not model.converged:
        print(printable("\n".join(alerts(model.result))), file=sys.stderr)
        raise typer.Exit(NOT_CONVERGED)
    exit_if_refused(Fit.refusals(model.result))


def exit_if_refused(refusals: list[str]) -> None:
    if refusals:
        print(printable("\n".join(refusals)), file=sys.stderr)
        raise typer.Exit(PARTLY_REFUSED)
