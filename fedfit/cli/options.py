"""Groups of options that several commands share."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option, echo

from fedfit_common.text import printable

if TYPE_CHECKING:
    from fedfit.progress import ProgressDisplay

type Command = Callable[..., None]

PolicyFile = Annotated[
    Path | None, Option(metavar="FILE", help="Rehearse under a steward's policy.")
]
Times = Annotated[
    list[float] | None,
    Option("--at", metavar="TIME", help="Give survival at this time; repeat it."),
]
Token = Annotated[str | None, Option("--token", help="Or set FEDFIT_TOKEN or FEDFIT_TOKEN_FILE.")]
Ca = Annotated[Path | None, Option("--ca", help="The server's authority. Or set FEDFIT_CA.")]


def given(group: Callable[..., object]) -> Callable[[Command], Command]:
    """The command gains the group's parameters, and gets the group's value as its first."""
    signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
    shared = signature(group).parameters

    def decorate(command: Command) -> Command:
        def call(**values: Any) -> None:
            command(group(**{name: values.pop(name) for name in shared}), **values)

        _, *own = signature(command).parameters.values()
        call.__name__, call.__doc__ = command.__name__, command.__doc__
        call.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
        return call

    return decorate


def tell(message: str) -> None:
    echo(printable(message), err=True)


@dataclass
class Sites:
    """Where an analysis runs: on files, or on a server's sites."""

    files: Annotated[
        list[Path] | None, Argument(metavar="FILE", help="The data, one for each site.")
    ] = None
    split_by: Annotated[
        str | None, Option(metavar="COLUMN", help="Make a site of each value in this column.")
    ] = None
    policy: PolicyFile = None
    server: Annotated[
        str | None, Option(metavar="URL", help="Ask a deployment, in place of files.")
    ] = None
    token: Token = None
    ca: Ca = None

    def __post_init__(self) -> None:
        if bool(self.files) == bool(self.server):
            raise BadParameter("give either data files or --server URL")
        if self.server and (self.split_by or self.policy):
            raise BadParameter("--split-by and --policy are for data files, not for --server")

    def analyse(
        self, study: Any, kind: str, display: ProgressDisplay | None = None, **options: Any
    ) -> Any:
        if self.server:
            from fedfit.remote import connect

            with connect(self.server, self.token, ca=self.ca) as client:
                return client.analyse(
                    study, kind, display, display.waiting if display else tell, **options
                )
        from fedfit.model import for_python
        from fedfit.studies import analyse

        return for_python(
            analyse(study, kind, self.files, self.split_by, self.policy, display, **options)
        )
