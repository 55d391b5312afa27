"""What kind of values each column holds, judged on all its cells."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from fedfit_client.data.cells import Styles
from fedfit_common.protocol.setup import Kind

_NUMBERS = {"whole", ".", ",", ".?", ",?"}


@dataclass(frozen=True)
class ColumnType:
    kind: Kind
    decimal: str = "."
    example: str = ""
    """A cell that shows why the column is not plain numbers. It stays at the site."""


class Types:
    """Scans a column once, when it is first asked for."""

    def __init__(
        self,
        keys: Sequence[str],
        scan: Callable[[Sequence[str]], Iterable[dict[str, Styles]]],
        decimal: str | None,
        point_is_usual: bool,
    ) -> None:
        self._keys, self._scan = keys, scan
        self._decimal, self._point_is_usual = decimal, point_is_usual
        self._styles: dict[str, Styles] = {}
        self._marks: set[str] | None = None

    def of(self, keys: Sequence[str]) -> dict[str, ColumnType]:
        self._learn(keys)
        return {key: self._judge(self._styles[key]) for key in keys}

    def _learn(self, keys: Sequence[str]) -> None:
        new: dict[str, Styles] = {key: {} for key in keys if key not in self._styles}
        for chunk in self._scan(list(new)) if new else ():
            for key, styles in chunk.items():
                new[key] = styles | new[key]
        self._styles.update(new)

    def _judge(self, styles: Styles) -> ColumnType:
        def shown(kind: Kind, among: Iterable[str]) -> ColumnType:
            cells = sorted(styles[style] for style in among if style in styles)
            example = ", and ".join(f"data row {row + 1} has {text[:60]!r}" for row, text in cells)
            return ColumnType(kind, example=example)

        if not styles:
            return ColumnType("empty")
        if styles.keys() <= _NUMBERS:
            mark = self._mark(set(styles) - {"whole"})
            return ColumnType("number", mark) if mark else shown("ambiguous", _NUMBERS - {"whole"})
        if styles.keys() == {"date"}:
            return shown("date", styles)
        if "text" in styles and not styles.keys() & _NUMBERS:
            return shown("text", ["text"])
        return shown("mixed", styles.keys() - _NUMBERS)

    def _mark(self, marks: set[str]) -> str | None:
        """The column's own cells decide, else the setting, else the other columns."""
        if certain := marks & {".", ","}:
            return certain.pop() if len(certain) == 1 else None
        if not marks or self._decimal:
            return self._decimal or "."
        if self._marks is None:
            self._learn(self._keys)
            numeric = [styles for styles in self._styles.values() if styles.keys() <= _NUMBERS]
            self._marks = {mark for styles in numeric for mark in styles} & {".", ","}
        usual = self._marks or ({"."} if self._point_is_usual else set())
        # Only the file's decimal mark is taken on trust, never a thousands separator.
        return next(iter(usual)) if len(usual) == 1 and marks == {f"{m}?" for m in usual} else None
