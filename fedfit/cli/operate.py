"""The operator's commands, which call a running server."""

import os
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import urlsplit

import typer
from typer import Option

from fedfit.cli.fit import NOT_CONVERGED
from fedfit.cli.options import Ca, Token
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


@app.command()
def invite(
    name: str,
    hours: Annotated[float | None, Option(help="Until it expires.  [default: 168]")] = None,
    url: Url = None,
    token: Token = None,
    ca: Ca = None,
) -> None:
    """Print a one-time code, with which a steward enrols the site NAME."""
    client = _connect(url, token, ca)
    invitation = client.invite(name, hours)
    print(invitation.code)
    # Standard error tends to end up in a log, so the code is not repeated there.
    command = invitation.command(client.url).replace(invitation.code, "CODE")
    command += " --ca ca.pem" if ca or os.environ.get("FEDFIT_CA") else ""
    advice = f"Valid until {_time(invitation.expires_at)}. The steward runs:\n  {command}"
    if invitation.replaces:
        advice += f"\n{name} is enrolled already: whoever uses this code takes its place."
    typer.echo(printable(advice), err=True)


@app.command()
def register(
    name: str,
    address: str,
    site_token: Annotated[str, Option(envvar="FEDFIT_SITE_TOKEN", prompt=True, hide_input=True)],
    url: Url = None,
    token: Token = None,
    ca: Ca = None,
) -> None:
    """Enrol a site that is already serving at ADDRESS, by its token."""
    _connect(url, token, ca).register(name, address, site_token)


@app.command()
def sites(url: Url = None, token: Token = None, ca: Ca = None) -> None:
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
        for site in _connect(url, token, ca).sites()
    ]
    header = ("site", "state", "link", "last contact", "latency", "version", "data sets", "")
    _print_table(header, rows)


@app.command()
def revoke(name: str, url: Url = None, token: Token = None, ca: Ca = None) -> None:
    """Remove a site, or withdraw its invitation."""
    _connect(url, token, ca).revoke(name)


@app.command()
def runs(
    limit: int = 20, offset: int = 0, url: Url = None, token: Token = None, ca: Ca = None
) -> None:
    """List the runs, newest first."""
    rows = [
        (
            run.id,
            run.state,
            run.rounds,
            _time(run.created_at),
            run.submitted_by,
            run.study["name"],
            run.error.message if run.error else run.why_waiting(),
        )
        for run in _connect(url, token, ca).runs(limit, offset).runs
    ]
    _print_table(("run", "state", "rounds", "submitted", "by", "study", ""), rows)


@app.command()
def cancel(run: str, url: Url = None, token: Token = None, ca: Ca = None) -> None:
    """Stop a run, keeping its rounds."""
    _connect(url, token, ca).cancel(run)


@app.command()
def resume(run: str, url: Url = None, token: Token = None, ca: Ca = None) -> None:
    """Go on with a stopped or cancelled run."""
    _connect(url, token, ca).resume(run)
    typer.echo(f"Resumed. `fedfit server result {run}` waits for it.", err=True)


@app.command()
def delete(run: str, url: Url = None, token: Token = None, ca: Ca = None) -> None:
    """Remove a run that has ended, with its rounds and result, for good."""
    _connect(url, token, ca).delete(run)


@app.command()
def rerun(
    run: str,
    without: Annotated[list[str] | None, Option(help="A site to leave out. Repeatable.")] = None,
    url: Url = None,
    token: Token = None,
    ca: Ca = None,
) -> None:
    """Submit a run's settings as a new study, and print its id."""
    print(_connect(url, token, ca).rerun(run, without or ()).id)


@app.command()
def result(
    run: str,
    out: Annotated[Path | None, Option(help="Save the model here.")] = None,
    url: Url = None,
    token: Token = None,
    ca: Ca = None,
) -> None:
    """Wait for a run to end, and show its result."""
    model = _connect(url, token, ca).wait(
        run, waiting=lambda why: typer.echo(printable(why), err=True)
    )
    if out:
        model.save(out)
    print(model.summary())
    if not model.result.converged:
        raise typer.Exit(NOT_CONVERGED)


@token_app.command("create")
def create_token(
    name: str,
    role: Literal["read-only", "analyst", "admin"] = "analyst",
    url: Url = None,
    token: Token = None,
    ca: Ca = None,
) -> None:
    """Print a new token for NAME. It cannot be shown again."""
    print(_connect(url, token, ca).create_token(name, role))


@token_app.command("list")
def list_tokens(url: Url = None, token: Token = None, ca: Ca = None) -> None:
    """List who holds a token."""
    tokens = _connect(url, token, ca).tokens()
    rows = [(t.name, t.role, _time(t.created_at), _time(t.revoked_at)) for t in tokens]
    _print_table(("name", "role", "created", "revoked"), rows)


@token_app.command("revoke")
def revoke_token(name: str, url: Url = None, token: Token = None, ca: Ca = None) -> None:
    """Refuse NAME's token from now on."""
    _connect(url, token, ca).revoke_token(name)


def _connect(url: str | None, token: str | None, ca: Path | None) -> Client:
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


def _time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else ""


def _print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[printable("" if cell is None else str(cell)) for cell in r] for r in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())
