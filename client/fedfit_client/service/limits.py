"""Limits that are checked before a request can use much memory or time."""

from collections.abc import Sized

import msgpack

from fedfit_common.errors import TooLarge

MAX_VALUES = 2**19
"""In one request. A binary array counts as one, since it takes no more room once decoded."""


def check_values(body: bytes, binary: bool) -> None:
    """One byte can decode to an object of sixty, so count the objects without keeping them."""
    if len(body) <= MAX_VALUES:
        return
    seen = 0 if binary else sum(map(body.count, (b",", b"[", b"{")))

    def count(container: Sized) -> None:
        nonlocal seen
        if (seen := seen + len(container)) > MAX_VALUES:
            raise TooLarge(f"a request holds at most {MAX_VALUES} values outside binary arrays")

    def scan(packed: bytes, **hooks: object) -> None:
        lengths = {"max_array_len": MAX_VALUES, "max_map_len": MAX_VALUES}
        msgpack.unpackb(packed, list_hook=count, object_hook=count, **lengths, **hooks)

    count(())
    if binary:
        scan(body, ext_hook=lambda _, array: scan(array))
