"""Turns one request into the totals over sites."""

from collections.abc import Sequence

from fedfit_common.errors import SiteError
from fedfit_common.messages.envelope import Request, Sums
from fedfit_server.links.base import Delivery, Link
from fedfit_server.links.courier import Courier
from fedfit_server.rounds import Totals, Traffic


class Summation:
    def __init__(self, courier: Courier) -> None:
        self.courier = courier

    def total(self, links: Sequence[Link], request: Request) -> tuple[Totals, dict[str, Traffic]]:
        deliveries = self.courier.gather(links, request)
        totals = Totals.model_construct(
            sums=[_add(deliveries, index) for index in range(len(request.questions))],
            facts={name: d.reply.facts for name, d in deliveries.items() if d.reply.facts},
        )
        return totals, {n: Traffic(d.seconds, d.sent, d.received) for n, d in deliveries.items()}


def _add(deliveries: dict[str, Delivery], index: int) -> Sums:
    (first, total), *others = ((name, d.reply.sums[index]) for name, d in deliveries.items())
    for name, sums in others:
        for key, value in total.items():
            if key not in sums or sums[key].shape != value.shape:
                raise SiteError(name, f"its {key} differs in shape from that of site {first}")
        total = {key: value + sums[key] for key, value in total.items()}
    return total
