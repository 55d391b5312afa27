"""`fedfit site serve`, `page`, `audit` and `token`."""

import json
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedfit_common.paths import exists
from fedfit_common.text import printable

if TYPE_CHECKING:
    from fedfit_client.service.credentials import Credentials
    from fedfit_client.service.settings import SiteSettings

ConfigOption = Annotated[
    Path | None, typer.Option(envvar="FEDFIT_SITE_CONFIG", help="A TOML file of site settings.")
]
StateOption = Annotated[
    Path | None, typer.Option(help="The site's state folder. [default: .fedfit-site/NAME]")
]

token_app = typer.Typer(no_args_is_help=True, help="Manage the tokens that may call this site.")


def site_settings(config: Path | None, **flags: Any) -> SiteSettings:
    from fedfit_client.service.settings import SiteSettings

    return SiteSettings.load(config, **flags)


def serve(
    files: Annotated[
        list[str] | None, typer.Argument(help="Each data set, as FILE or NAME=FILE.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(help="[default: 8100, or that of --url; any when dialling out]")
    ] = None,
    host: Annotated[str | None, typer.Option(help="Beyond 127.0.0.1 it needs TLS.")] = None,
    name: Annotated[str | None, typer.Option(help="[default: the first data set's]")] = None,
    policy: Annotated[Path | None, typer.Option(help="The steward's policy file.")] = None,
    state: StateOption = None,
    config: ConfigOption = None,
    server: Annotated[str | None, typer.Option(help="The server to enrol with.")] = None,
    invitation: Annotated[str | None, typer.Option(help="The operator's one-time code.")] = None,
    url: Annotated[
        str | None, typer.Option(help="Where the server reaches this site. Else it dials out.")
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="This site's certificate (PEM).")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="The certificate's key.")] = None,
    ca: Annotated[Path | None, typer.Option(help="Who signed the server's certificate.")] = None,
    insecure: Annotated[
        bool | None, typer.Option("--insecure", help="Allow plain HTTP beyond this machine.")
    ] = None,
    page: Annotated[
        bool | None, typer.Option(help="The steward's page, on 127.0.0.1. [default: on]")
    ] = None,
    page_port: Annotated[int | None, typer.Option(help="[default: any free one]")] = None,
) -> None:
    """Serve sums over a file's rows, under the steward's policy.

    Each option is also a FEDFIT_SITE_* variable, and a key of the --config file.
    """
    flags = {name: value for name, value in locals().items() if name not in ("config", "files")}
    settings = site_settings(config, data=files or None, **flags)
    from fedfit_client.service.startup import run

    run(settings)


def page(state: StateOption = None, config: ConfigOption = None) -> None:
    """Print a link that signs you in to the running site's page, once."""
    from fedfit_client.service.credentials import LINK_MINUTES
    from fedfit_common.errors import SettingsError
    from fedfit_common.service.files import in_use

    with _credentials(config, state) as credentials:
        if not in_use(site_settings(config, state=state).state):
            raise SettingsError("the site is not running: start it with `fedfit site serve`")
        link = credentials.new_link()
    typer.echo(f"Open this in a browser on this machine, within {LINK_MINUTES} minutes:", err=True)
    print(link)


def audit(
    state: StateOption = None,
    config: ConfigOption = None,
    last: Annotated[int, typer.Option(min=0, help="How many entries to show.")] = 20,
    everything: Annotated[bool, typer.Option("--all", help="Show every entry.")] = False,
    study: Annotated[str | None, typer.Option(help="Show only this study's entries.")] = None,
    expect: Annotated[
        str | None, typer.Option(help="A hash that you noted earlier, which must still be there.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a line.")] = False,
) -> None:
    """Show the audit log and verify all of it. Exits 1 if it was changed or cut."""
    from fedfit_client.privacy.audit import Verification

    log = Verification(site_settings(config, state=state).state, expect)
    entries = (entry for entry in log if study is None or entry.get("study") == study)
    for entry in entries if everything else deque(entries, last):
        print(json.dumps(entry) if as_json else _line(entry))
    for fault in log.faults:
        typer.echo(printable(f"FAILED: {fault}"), err=True)
    if log.faults:
        raise typer.Exit(1)
    typer.echo(f"Verified {log.last.number} entries. Last hash: {log.last.hash}", err=as_json)


def _line(entry: dict[str, Any]) -> str:
    number, time, event, *_ = (entry.pop(k, "") for k in ("n", "time", "event", "format", "hash"))
    if "sha256" in entry:
        entry["sha256"] = str(entry["sha256"])[:12]
    fields = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in entry.items() if v)
    return printable(f"{number:>6}  {str(time)[:19]}Z  {event}  {' '.join(fields)}".rstrip())


@contextmanager
def _credentials(
    config: Path | None, state: Path | None, may_be_new: bool = False
) -> Iterator[Credentials]:
    from fedfit_client.privacy.audit import AuditLog
    from fedfit_client.service.credentials import Credentials
    from fedfit_common.errors import SettingsError

    folder = site_settings(config, state=state).state
    if not (may_be_new or exists(folder)):
        raise SettingsError(f"no site has run with the state folder {folder}; give --state")
    with closing(AuditLog(folder)) as log:
        yield Credentials(folder, log)


@token_app.command()
def create(label: str, state: StateOption = None, config: ConfigOption = None) -> None:
    """Print a new token. Only its hash is kept."""
    with _credentials(config, state, may_be_new=True) as credentials:
        print(credentials.create(label))


@token_app.command("list")
def list_tokens(state: StateOption = None, config: ConfigOption = None) -> None:
    """List the tokens' labels."""
    with _credentials(config, state) as credentials:
        for label, token in credentials.read().tokens.items():
            print(printable(f"{label}  created {token.created:%Y-%m-%d %H:%M} UTC"))


@token_app.command()
def revoke(label: str, state: StateOption = None, config: ConfigOption = None) -> None:
    """Refuse a token from now on, also at a site that is running."""
    with _credentials(config, state) as credentials:
        credentials.revoke(label)
    print(printable(f"Revoked {label}."))
