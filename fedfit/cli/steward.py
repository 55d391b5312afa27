"""The steward's commands. They work on the state folder, whether or not the site is running."""

import textwrap
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedfit.cli.site import ConfigOption, StateOption, site_settings
from fedfit_common.text import printable

if TYPE_CHECKING:
    from fedfit_client.privacy.approval import Case, Decision
    from fedfit_client.privacy.audit import AuditLog
    from fedfit_client.privacy.state import State

StudyId = Annotated[str, typer.Argument(metavar="ID", help="A study's id, or the start of it.")]


@contextmanager
def _opened(config: Path | None, folder: Path | None) -> Iterator[tuple[State, AuditLog]]:
    from fedfit_client.privacy.audit import AuditLog
    from fedfit_client.privacy.state import FILE, State
    from fedfit_common.errors import SettingsError

    folder = site_settings(config, state=folder).state
    if not (folder / FILE).exists():
        raise SettingsError(f"no site has run with the state folder {folder}; give --state")
    with closing(State(folder)) as state, closing(AuditLog(folder)) as audit:
        yield state, audit


def _date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def _show(case: Case) -> None:
    from fedfit_client.privacy.disclosure import explain

    status = "admitted by the standing rule" if case.decision == "standing" else case.decision
    until = f" (until {_date(case.until)})" if case.until else ""
    print(f"{case.proposal.short_id}  {status}{until}, first asked {_date(case.asked)}")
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
    from fedfit_client.privacy.approval import Approvals

    with _opened(config, state) as (stored, _):
        approvals = Approvals(stored)
        cases = [approvals.find(id)] if id else approvals.all()
    shown = [case for case in cases if id or everything or case.decision in ("waiting", "expired")]
    for case in shown:
        _show(case)
    if not shown:
        print(f"No study is waiting. {len(cases)} decided or admitted; --all lists them.")


def _decide(
    config: Path | None,
    state: Path | None,
    id: str,
    decision: Decision,
    until: float | None = None,
    note: str = "",
) -> None:
    from fedfit_client.privacy.approval import Approvals

    with _opened(config, state) as (stored, audit):
        approvals = Approvals(stored)
        short_id = approvals.find(id).proposal.short_id
        audit.append(decision, approval=short_id, until=until and _date(until), note=note)
        approvals.decide(id, decision, until, note)
        _show(approvals.find(id))


def approve(
    id: StudyId,
    days: Annotated[
        float, typer.Option(min=0, max=36500, help="Until it expires; 0 for never.")
    ] = 90,
    state: StateOption = None,
    config: ConfigOption = None,
) -> None:
    """Let a study run. The guards still apply to each reply."""
    _decide(config, state, id, "approved", time.time() + days * 86400 if days > 0 else None)


def reject(
    id: StudyId,
    reason: Annotated[str, typer.Option(help="The analyst sees this.")] = "",
    state: StateOption = None,
    config: ConfigOption = None,
) -> None:
    """Refuse a study, or withdraw its approval. A run of it stops at its next request."""
    _decide(config, state, id, "rejected", note=reason)


def exposure(state: StateOption = None, config: ConfigOption = None) -> None:
    """Show how close the released sums have come to singling out a row."""
    from fedfit_client.privacy.guards.exposure import exposures

    with _opened(config, state) as (stored, _):
        found = exposures(stored)
    for item in found:
        print(printable(f"{item.dataset}: {item.replies} replies"))
        print(f"  Largest leverage among this site's rows  {item.own:.2f}")
        if item.joint is not None:
            print(f"  Among all sites', at the last check      {item.joint:.2f}")
        print(f"  Room left below the limit of {item.limit:<10.2f}  {item.room:.2f}")
        print(f"  Questions that count as probes           {item.probes}")
        if item.covers:
            print(printable(f"  Gives cover to {', '.join(item.covers)}"))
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
    from fedfit_client.privacy.guards import exposure
    from fedfit_common.errors import StudyError

    with _opened(config, state) as (stored, audit):
        found = {item.dataset: item for item in exposure.exposures(stored)}
        if dataset not in found:
            raise StudyError(f"nothing was released from a data set named {dataset!r}")
        audit.append("reset", reason=reason, **vars(found[dataset]))
        exposure.reset(stored, dataset)
    print(printable(f"Forgot {found[dataset].replies} replies from {dataset}."))


def key(state: StateOption = None, config: ConfigOption = None) -> None:
    """Print the public key of this site's masks, for other stewards to pin."""
    from fedfit_client.privacy.masks import Keyring

    with _opened(config, state) as (stored, _):
        print(Keyring(stored.secret, {}).public)
