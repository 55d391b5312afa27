"""Runs a site's scans and sums on a Dask cluster of its own, one task for each Parquet part."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from fedfit_common.errors import DataError

PATIENCE = 600
"""Seconds to wait for one task, as when the cluster has lost all its workers."""


@contextmanager
def _reporting_failure() -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.client import ClosedClientError

    try:
        yield
    except (OSError, CancelledError, ClosedClientError, KilledWorker) as error:
        raise DataError(
            "its Dask cluster did not finish the work; the steward must check the cluster, "
            "and restart the site if the scheduler was restarted",
            repr(error),
        ) from None


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client

            self.client: Any = Client(address, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
        except ModuleNotFoundError:
            raise DataError("a scheduler needs, in fedfit's clone: pip install '.[dask]'") from None
        except (OSError, ValueError) as error:
            raise DataError("its Dask scheduler cannot be reached", str(error)) from None
        weakref.finalize(self, self.client.close)

    def map[T](self, work: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """In order, so that sums do not depend on which worker is quicker."""
        with _reporting_failure():
            futures = deque(self.client.map(work, items, pure=False))
            while futures:
                yield futures.popleft().result(timeout=PATIENCE)

    def submit(self, task: Callable[[], object]) -> Any:
        """A future, whose value the workers keep."""
        with _reporting_failure():
            return self.client.submit(task, pure=False)
