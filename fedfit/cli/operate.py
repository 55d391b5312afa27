"""The operator's commands, which call a running server."""

import os
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import urlsplit

import typer
from typer import Option

from fedfit.cli.fit import NOT_CONVERGED, exit_if_refused
from fedfit.cli.options import Ca, Token, given, tell
from fedfit_common.paths import exists
from fedfit_common.text import printable

if TYPE_CHECKING:
    from fedfit.remote import Client

app = typer.Typer()
token_app = typer.Typer(no_args_is_help=True, help="Decide who may use the server.")
app.add_typer(token_app, name="token")

Url = Annotated[
    str | None,
    Option("--server", envvar="FEDFIT_SERVER", help="[default: the one started in this folder]"),
]


def _connect(url: Url = None, token: Token = None, ca: Ca = None) -> Client:
    from fedfit.remote import connect
    from fedfit_common.errors import SettingsError
    from fedfit_common.service.hosts import is_loopback
    from fedfit_server.service.settings import ADDRESS_FILE, ADMIN_TOKEN_FILE, Settings

    if url is None:  # the admin's token goes to no server but the one that made it
        config = os.environ.get("FEDFIT_SERVER_CONFIG")
        # The host plays no part here, so it needs no certificate.
        state = Settings.load(Path(config) if config else None, insecure=True).state
        if not exists(state / ADDRESS_FILE):
            raise SettingsError(f"no server has run in {state}: give --server URL")
        url, file = (state / ADDRESS_FILE).read_text("utf-8"), state / ADMIN_TOKEN_FILE
        if not is_loopback(urlsplit(url).hostname or ""):
            raise SettingsError(
                f"the server listens on {url}: give --server, with a name that its certificate "
                f"lists, and set FEDFIT_TOKEN_FILE={file}"
            )
        if exists(file) and not (token or {"FEDFIT_TOKEN", "FEDFIT_TOKEN_FILE"} & {*os.environ}):
            token = file.read_text("utf-8")
    return connect(url, token, ca=ca)


@app.command()
@given(_connect)
def invite(
    client: Client,
    name: str,
    hours: Annotated[float | None, Option(help="Until it expires.  [default: 168]")] = None,
) -> None:
    """Print a one-time code, with which a steward enrols the site NAME."""
    invitation = client.invite(name, hours)
    print(invitation.code)
    # Standard error tends to end up in a log, so the code is not repeated there.
    command = invitation.command(client.url).replace(invitation.code, "CODE")
    command += " --ca ca.pem" if client.ca else ""
    advice = f"Valid until {_time(invitation.expires_at)}. The steward runs:\n  {command}"
    if invitation.replaces:
        advice += f"\n{name} is enrolled already: whoever uses this code takes its place."
    tell(advice)


@app.command()
@given(_connect)
def register(
    client: Client,
    name: str,
    address: str,
    site_token: Annotated[str, Option(envvar="FEDFIT_SITE_TOKEN", prompt=True, hide_input=True)],
) -> None:
    """Enrol a site that is already serving at ADDRESS, by its token."""
    client.register(name, address, site_token)


@app.command()
@given(_connect)
def sites(client: Client) -> None:
    """List the sites."""
    rows = [
        (
            site.name,
            site.state,
            site.url or site.connection,
            _time(site.last_contact),
            site.latency and f"{site.latency * 1000:.0f} ms",
            site.status and site.status.version,
            site.status and ", ".join(site.status.datasets),
            site.problem,
        )
        for site in client.sites()
    ]
    header = ("site", "state", "link", "last contact", "latency", "version", "data sets", "")
    _print_table(header, rows)


@app.command()
@given(_connect)
def revoke(client: Client, name: str) -> None:
    """Remove a site, or withdraw its invitation."""
    client.revoke(name)


@app.command()
@given(_connect)
def runs(client: Client, limit: int = 20, offset: int = 0) -> None:
    """List the runs, newest first."""
    rows = [
        (
            run.id,
            run.state,
            run.rounds,
            _time(run.created_at),
            run.submitted_by,
            run.study["name"],
            run.analysis,
            run.error.message if run.error else run.why_waiting(),
        )
        for run in client.runs(limit, offset).runs
    ]
    _print_table(("run", "state", "rounds", "submitted", "by", "study", "analysis", ""), rows)


@app.command()
@given(_connect)
def cancel(client: Client, run: str) -> None:
    """Stop a run, keeping its rounds."""
    client.cancel(run)


@app.command()
@given(_connect)
def resume(client: Client, run: str) -> None:
    """Go on with a stopped or cancelled run."""
    client.resume(run)
    tell(f"Resumed. `fedfit server result {run}` waits for it.")


@app.command()
@given(_connect)
def delete(client: Client, run: str) -> None:
    """Remove a run that has ended, with its rounds and result, for good."""
    client.delete(run)


@app.command()
@given(_connect)
def rerun(
    client: Client,
    run: str,
    without: Annotated[list[str] | None, Option(help="A site to leave out. Repeatable.")] = None,
) -> None:
    """Submit a run's settings as a new study, and print its id."""
    print(client.rerun(run, without or ()).id)


@app.command()
@given(_connect)
def result(
    client: Client,
    run: str,
    out: Annotated[Path | None, Option(help="Save the result here, as JSON.")] = None,
) -> None:
    """Wait for a run to end, and show its result."""
    from fedfit import output
    from fedfit_server.analyses.registry import kind_of

    ended = client.finish(run, waiting=tell)
    result = client.result(run)
    if out:
        output.write(out, result.model_dump_json())
    print(kind_of(ended.analysis).show(result))
    if ended.state == "unconverged":
        raise typer.Exit(NOT_CONVERGED)
    exit_if_refused(kind_of(ended.analysis).refusals(result))


@token_app.command("create")
@given(_connect)
def create_token(
    client: Client, name: str, role: Literal["read-only", "analyst", "admin"] = "analyst"
) -> None:
    """Print a new token for NAME. It cannot be shown again."""
    print(client.create_token(name, role))


@token_app.command("list")
@given(_connect)
def list_tokens(client: Client) -> None:
    """List who holds a token."""
    tokens = client.tokens()
    rows = [(t.name, t.role, _time(t.created_at), _time(t.revoked_at)) for t in tokens]
    _print_table(("name", "role", "created", "revoked"), rows)


@token_app.command("revoke")
@given(_connect)
def revoke_token(client: Client, name: str) -> None:
    """Refuse NAME's token from now on."""
    client.revoke_token(name)


def _time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else ""


def _print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[printable("" if cell is None else str(cell)) for cell in r] for r in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())
