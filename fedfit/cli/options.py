"""Where the data is: the options that `fit` and `describe` share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

Files = Annotated[list[Path] | None, Argument(metavar="FILE", help="The data, one for each site.")]
SplitBy = Annotated[
    str | None, Option(metavar="COLUMN", help="Make a site of each value in this column.")
]
PolicyFile = Annotated[
    Path | None, Option(metavar="FILE", help="Rehearse under a steward's policy.")
]
Server = Annotated[str | None, Option(metavar="URL", help="Ask a deployment, in place of files.")]
Token = Annotated[str | None, Option("--token", help="Or set FEDFIT_TOKEN or FEDFIT_TOKEN_FILE.")]
Ca = Annotated[Path | None, Option("--ca", help="The server's authority. Or set FEDFIT_CA.")]


def check_source(
    files: list[Path] | None, split_by: str | None, policy: Path | None, server: str | None
) -> None:
    if bool(files) == bool(server):
        raise BadParameter("give either data files or --server URL")
    if server and (split_by or policy):
        raise BadParameter("--split-by and --policy are for data files, not for --server")
