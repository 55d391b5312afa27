"""`fedfit certs`: a federation's TLS certificates."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer


def certs(
    hosts: Annotated[
        list[str],
        typer.Argument(help="Each service's host name or address; commas join those of one."),
    ],
    out: Annotated[Path, typer.Option(help="The folder for the files.")] = Path("certs"),
    days: Annotated[int, typer.Option(min=1, max=3650, help="How long they last.")] = 730,
) -> None:
    """Make TLS certificates for the server and the sites.

    Run it again with the same folder to add a service or to renew one.
    """
    from fedfit_common.service.certificates import AUTHORITY, authority, issue

    services = [[name.strip() for name in host.split(",")] for host in hosts]
    if any(names[0].lower() == AUTHORITY for names in services):
        raise typer.BadParameter(f"the files called {AUTHORITY} are the authority's own")
    issuer = authority(out)
    expiry = min(datetime.now(UTC) + timedelta(days), issuer.certificate.not_valid_after_utc)
    for names, identity in [(names, issue(issuer, names, expiry)) for names in services]:
        certificate, key = identity.write(out, names[0])
        print(f"{names[0]}, until {expiry:%Y-%m-%d}: --tls-cert {certificate} --tls-key {key}")
    print(f"Everyone: --ca {out / AUTHORITY}.pem. Keep {out / AUTHORITY}.key to yourself.")
