"""The analyst's files and data frames, as named sites."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from fedfit_client.data import loading
from fedfit_client.data.dataset import Dataset
from fedfit_common.errors import DataError


def read(source: Any, **settings: Any) -> Dataset:
    """A file's path or a data frame, read with a source file's settings, such as `missing`.

    What it returns goes wherever a file or a frame does.
    """
    if isinstance(source, str | Path):
        return loading.load(source, **settings)
    if hasattr(type(source), "new_rows") and not settings:
        return cast(Dataset, source)
    return loading.from_frame(source, **settings)


def read_sites(data: Any, split_by: str | None = None) -> dict[str, Dataset]:
    """`data` is one source, a list of them, or a mapping from site names to them.

    With `split_by`, each value of that column in each source is a site.
    """
    if not isinstance(data, Mapping):
        sources = list(data) if isinstance(data, list | tuple | Iterator) else [data]
        data = dict(zip(_names(sources), sources, strict=True))
    sites = {str(name): read(source) for name, source in data.items()}
    first: dict[str, str] = {}
    for name, dataset in sites.items():
        if (other := first.setdefault(dataset.version, name)) != name:
            raise DataError(
                f"sites {other} and {name} hold the same data, whose rows would count twice"
            )
    if split_by is None:
        return sites
    return {
        f"{name}/{label}" if len(sites) > 1 else label: part
        for name, dataset in sites.items()
        for label, part in dataset.split(split_by).items()
    }


def _names(sources: Sequence[Any]) -> list[str]:
    """The first that tells files apart: their names, their folders' names, or their paths."""
    if not all(isinstance(source, str | Path) for source in sources):
        return [str(number) for number in range(1, len(sources) + 1)]
    paths = [Path(source) for source in sources]
    seen = set()
    for path in paths:
        if path.resolve() in seen:
            raise DataError(f"{path} is listed twice, which would count its rows twice")
        seen.add(path.resolve())
    for names in ([loading.name_of(p) for p in paths], [p.resolve().parent.name for p in paths]):
        if len(set(names)) == len(paths):
            return names
    return list(map(str, paths))
