"""Two sums of a column over almost the same rows give away the rows in which they differ."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from fedfit_client.data.design import distinct
from fedfit_client.privacy.guards.ledger import Ledger, Rows
from fedfit_client.privacy.guards.sizes import Tally
from fedfit_common.errors import Refused, Rule
from fedfit_common.labels import fold
from fedfit_common.schema import Indices


def rows_at(places: Indices, columns: Iterable[str]) -> Rows:
    members = np.zeros(places.max(initial=-1) + 1, bool)
    members[places] = True
    return Rows(bits=np.packbits(members).tobytes(), columns=[*map(fold, columns)])


def sizes(ledger: Ledger, row_sets: list[Rows], least: int) -> Tally:
    """One amount, for the smallest set that has any rows."""
    counts = [_patients_apart(ledger, rows.bits, b"") for rows in row_sets]
    tally = Tally.of(
        min(filter(None, counts), default=0),
        least,
        lambda _: Refused.by(
            Rule.SIZE,
            f"the study uses, or holds out, fewer than {least} patients. Widen it, or add sites",
        ),
    )
    tally.amounts[0], tally.of_rows = min(counts, default=0), True
    return tally


def differences(
    ledger: Ledger, row_sets: list[Rows], keys: list[str], columns: list[str], least: int
) -> Tally:
    """For each earlier reply and each column, by how many patients their rows differ."""
    apart = cache(lambda a, b: _patients_apart(ledger, a, b))
    position = {column: index for index, column in enumerate(columns)}
    amounts = np.full((len(keys), len(columns)), np.inf)
    short = np.zeros(amounts.shape, bool)
    for index, key in enumerate(keys):
        for before in ledger.entries[key].row_sets if key in ledger.entries else ():
            for rows in row_sets:
                if shared := [position[name] for name in {*rows.columns} & {*before.columns}]:
                    count = apart(rows.bits, before.bits)
                    amounts[index, shared] = np.minimum(amounts[index, shared], count)
                    short[index, shared] |= 0 < count < least
    amounts[np.isinf(amounts)] = 0
    cause = Refused.by(
        Rule.ROWS,
        f"the study's rows differ from an earlier study's by fewer than {least} patients. "
        "Use the same rows, by the same criteria and complete cases, or clearly different ones",
    )
    return Tally(amounts.ravel(), least, lambda _: cause, short.ravel(), of_rows=True)


def _patients_apart(ledger: Ledger, a: bytes, b: bytes) -> int:
    size = max(len(a), len(b))
    first, second = (np.frombuffer(bits.ljust(size, b"\0"), np.uint8) for bits in (a, b))
    return distinct(ledger.patients[np.unpackbits(first ^ second).nonzero()[0]])
