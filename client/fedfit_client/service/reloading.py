"""The data sets that a site serves, read again whenever their files change."""

import logging
import threading
from collections.abc import Hashable, ItemsView, Iterator, Mapping
from pathlib import Path

from fedfit_client.data.dataset import Dataset
from fedfit_client.data.loading import load, stamp
from fedfit_client.data.source import Source

log = logging.getLogger(__name__)


class Sources(Mapping[str, Dataset]):
    """Each look-up gives the newest version. A run keeps the one that it first got."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files = files
        self._loaded: dict[str, tuple[Hashable, Dataset]] = {}
        self._locks = {name: threading.Lock() for name in files}

    def __getitem__(self, name: str) -> Dataset:
        with self._locks[name]:
            current = stamp(self._files[name])
            if name not in self._loaded or self._loaded[name][0] != current:
                dataset = load(self._files[name])
                self._loaded[name] = current, dataset
                log.info("read a data set", extra={"dataset": name, "version": dataset.version})
            return self._loaded[name][1]

    def items(self) -> ItemsView[str, Dataset]:
        """For the status, which is polled: that must not keep a database busy."""
        return {name: self._listed(name) for name in self}.items()

    def _listed(self, name: str) -> Dataset:
        known = name in self._loaded and Source.at(self._files[name], {}).path is None
        return self._loaded[name][1] if known else self[name]

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
