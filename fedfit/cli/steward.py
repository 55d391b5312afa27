"""The steward's commands. They work on the state folder, whether or not the site is running."""

import textwrap
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedfit.cli.site import ConfigOption, StateOption, site_settings
from fedfit_common.text import printable

if TYPE_CHECKING:
    from fedfit_client.privacy.approval import Case
    from fedfit_client.privacy.steward import Steward

StudyId = Annotated[str, typer.Argument(metavar="ID", help="A study's id, or the start of it.")]


def _steward(config: Path | None, folder: Path | None) -> AbstractContextManager[Steward]:
    from fedfit_client.privacy.steward import steward

    return steward(site_settings(config, state=folder).state)


def _show(case: Case) -> None:
    from fedfit_client.privacy.disclosure import STATUS, explain
    from fedfit_client.privacy.steward import date

    status = STATUS.get(case.decision, case.decision)
    until = f" (until {date(case.until)})" if case.until else ""
    print(f"{case.proposal.short_id}  {status}{until}, first asked {date(case.asked)}")
    for heading, text in explain(case.proposal):
        # Wrapping drops line breaks, so a study's own text cannot pose as a heading.
        print(
            printable(
                textwrap.fill(
                    text, 100, initial_indent=f"  {heading:<10}", subsequent_indent=" " * 12
                )
            )
        )
    print()


def studies(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Show only this one.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Decided studies too.")] = False,
    state: StateOption = None,
    config: ConfigOption = None,
) -> None:
    """List the studies that wait for approval, with what each would release."""
    with _steward(config, state) as steward:
        cases = [steward.approvals.find(id)] if id else steward.approvals.all()
    shown = [case for case in cases if id or everything or case.decision in ("waiting", "expired")]
    for case in shown:
        _show(case)
    if not shown:
        print(f"No study is waiting. {len(cases)} decided or admitted; --all lists them.")


def approve(
    id: StudyId,
    days: Annotated[
        float, typer.Option(min=0, max=36500, help="Until it expires; 0 for never.")
    ] = 90,
    exact: Annotated[
        bool, typer.Option("--exact", help="Let its sums leave with no cover, come what may.")
    ] = False,
    state: StateOption = None,
    config: ConfigOption = None,
) -> None:
    """Let a study run. The guards still apply to each reply, unless you approve it exactly."""
    with _steward(config, state) as steward:
        _show(steward.approve(id, days, exact))


def reject(
    id: StudyId,
    reason: Annotated[str, typer.Option(help="The analyst sees this.")] = "",
    state: StateOption = None,
    config: ConfigOption = None,
) -> None:
    """Refuse a study, or withdraw its approval. A run of it stops at its next request."""
    with _steward(config, state) as steward:
        _show(steward.reject(id, reason))


def exposure(state: StateOption = None, config: ConfigOption = None) -> None:
    """Show how much has left, how much of it needed cover, and how criteria have been used."""
    with _steward(config, state) as steward:
        found = steward.exposures()
    for item in found:
        print(printable(f"{item.dataset}: {item.replies} replies"))
        print(f"  With cover added                  {item.covered}")
        print(f"  Criteria used in the past year    {item.criteria}")
        print(f"  Probes among them                 {item.probes}")
    if not found:
        print("Nothing has been released.")


def reset(
    dataset: Annotated[str, typer.Argument(help="As `fedfit site exposure` names it.")],
    reason: Annotated[str, typer.Option(help="Goes into the audit log.")],
    state: StateOption = None,
    config: ConfigOption = None,
) -> None:
    """Forget what was released from a data set.

    Whoever kept the earlier replies can then combine them with new ones, unguarded.
    """
    with _steward(config, state) as steward:
        forgotten = steward.reset(dataset, reason)
    print(printable(f"Forgot {forgotten.replies} replies from {dataset}."))


def key(state: StateOption = None, config: ConfigOption = None) -> None:
    """Print the public key of this site's masks, for other stewards to pin."""
    with _steward(config, state) as steward:
        print(steward.key)
