"""`fedfit describe` and `fedfit site check`."""

from pathlib import Path
from typing import Annotated

import typer

from fedfit.cli import options
from fedfit_common.text import printable

StudyFile = Annotated[Path | None, typer.Option(metavar="FILE", help="A study, as TOML.")]


@options.given(options.Sites)
def describe(
    sites: options.Sites,
    study: StudyFile = None,
    by_site: Annotated[bool, typer.Option(help="Add a column for each site.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Table 1: counts, means, spreads and missing values, overall and by site.

    Of the study's variables on its rows or, without a study, of every column.
    """
    table = sites.analyse(study or {}, "describe", by_site=by_site)
    text = table.model_dump_json(indent=2) if as_json else table.to_csv() if as_csv else str(table)
    print(printable(text).rstrip("\n"))


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A data file, or a source file.")],
    study: StudyFile = None,
    policy: options.PolicyFile = None,
) -> None:
    """Show how a file is read, and whether a study can run on it. Nothing leaves this machine."""
    from fedfit import inspection
    from fedfit_client.privacy.policy import Policy
    from fedfit_common.study.definition import Study

    rules = None if policy is None else Policy.from_toml(policy)
    for text in inspection.check(file, None if study is None else Study.from_toml(study), rules):
        print(text, flush=True)
