"""The commands that work on the server's own state."""

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fedfit_common.paths import exists

if TYPE_CHECKING:
    from fedfit_server.federation.links.in_process import LocalLink
    from fedfit_server.service.settings import Settings

Config = Annotated[
    Path | None, Option(envvar="FEDFIT_SERVER_CONFIG", help="A TOML file of settings.")
]
State = Annotated[Path | None, Option(help="The server's folder.  [default: fedfit-server]")]
Database = Annotated[str | None, Option(help="A PostgreSQL URL.  [default: SQLite, in --state]")]


def serve(
    config: Config = None,
    state: State = None,
    database: Database = None,
    host: Annotated[str | None, Option(help="[default: 127.0.0.1]")] = None,
    port: Annotated[int | None, Option(help="[default: 8000]")] = None,
    tls_cert: Annotated[Path | None, Option(help="Needed beyond loopback.")] = None,
    tls_key: Annotated[Path | None, Option(help="The certificate's key.")] = None,
    ca: Annotated[Path | None, Option(help="The authority behind REST sites.")] = None,
    insecure: Annotated[
        bool | None, Option("--insecure", help="Allow plain HTTP beyond loopback.")
    ] = None,
    max_runs: Annotated[int | None, Option(help="Runs at once.  [default: 32]")] = None,
    max_rate: Annotated[
        float | None, Option(help="Calls a second with each token.  [default: 200]")
    ] = None,
    attempt_seconds: Annotated[float | None, Option(help="For one reply.  [default: 60]")] = None,
    outage_seconds: Annotated[
        float | None, Option(help="For a site that is away.  [default: 600]")
    ] = None,
    approval_seconds: Annotated[
        float | None, Option(help="For a steward's approval.  [default: 3600]")
    ] = None,
    lead_data: Annotated[
        list[Path] | None, Option(help="A data set that the server holds itself. Repeatable.")
    ] = None,
    lead_name: Annotated[str | None, Option(help="That site's name.  [default: lead]")] = None,
    lead_policy: Annotated[Path | None, Option(help="That site's policy file.")] = None,
    log_level: Annotated[str | None, Option(help="debug, info, warning or error.")] = None,
    log_format: Annotated[str | None, Option(help="json or text.")] = None,
) -> None:
    """Serve the API and the dashboard.

    Flags win over FEDFIT_SERVER_* variables, and those over --config.
    """
    flags = {name: value for name, value in locals().items() if name != "config"}

    from threadpoolctl import threadpool_limits

    from fedfit_common.service import logs, serving
    from fedfit_common.service.files import write_private
    from fedfit_server.service.app import create_app
    from fedfit_server.service.coordinator import Coordinator
    from fedfit_server.service.settings import ADDRESS_FILE, Settings

    settings = Settings.load(config, **flags)
    logs.configure(settings)
    threadpool_limits(settings.threads)
    with serving.listen(settings) as listener:
        coordinator = Coordinator(settings, [_lead_site(settings)] if settings.lead_data else [])
        write_private(settings.state / ADDRESS_FILE, settings.origin(listener.getsockname()[1]))
        serving.serve(create_app(coordinator), settings, listener, coordinator.interrupt)
    # Python would wait for any thread whose call to a site hangs, though all is stored by now.
    deadline = threading.Timer(serving.SHUTDOWN_SECONDS / 2, os._exit, [0])
    deadline.daemon = True
    deadline.start()


def recover_admin(
    name: str, config: Config = None, state: State = None, database: Database = None
) -> None:
    """Print a new admin token, made directly in the store, for when all are lost."""
    from fedfit_common.errors import SettingsError
    from fedfit_server.service.coordinator import open_store
    from fedfit_server.service.settings import Settings

    settings = Settings.load(config, state=state, database=database)
    if not (settings.database or exists(settings.state)):
        raise SettingsError(f"no server has run in {settings.state}; set --state")
    print(open_store(settings).tokens.create(name, "admin"))


def _lead_site(settings: Settings) -> LocalLink:
    """Analysts can question it like any other site, so it has the same guards and audit log."""
    from fedfit_client.privacy.audit import AuditLog
    from fedfit_client.privacy.policy import Policy
    from fedfit_client.service.reloading import Sources
    from fedfit_client.service.settings import SiteSettings
    from fedfit_client.site import Site
    from fedfit_server.federation.links.in_process import LocalLink

    state = settings.state / "lead"
    policy = Policy.from_toml(settings.lead_policy) if settings.lead_policy else Policy()
    data = Sources(SiteSettings.load(data=settings.lead_data, state=state).data)
    return LocalLink(Site(settings.lead_name, data, policy, state, AuditLog(state)))
