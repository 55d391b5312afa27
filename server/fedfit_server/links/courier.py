"""Gets one request to all sites at once, and waits for every reply."""

from collections.abc import Sequence

from fedfit_common.messages.envelope import Request
from fedfit_server.links.base import Delivery, Link, Parcel


class Courier:
    def gather(self, links: Sequence[Link], request: Request) -> dict[str, Delivery]:
        """A delivery for each site, in the order of `links`. Never fewer."""
        parcel = Parcel(request)
        futures = {link.name: link.submit(parcel) for link in links}
        return {name: future.result() for name, future in futures.items()}
