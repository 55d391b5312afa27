"""Table 1 as data, and as text."""

import math
from typing import TYPE_CHECKING

from markupsafe import Markup

from fedfit_common.schema import Schema
from fedfit_server.results.export import csv_text
from fedfit_server.results.layout import Section, Table, as_text, templates

if TYPE_CHECKING:
    import pandas as pd

WITHHELD = "withheld"


class Count(Schema):
    value: int
    partial: bool = False
    """Whether some site withheld its share, so that the count is at least `value`."""
    below: int | None = None
    """The minimum group size, where the count is withheld for being below it."""

    def __str__(self) -> str:
        if not self.partial:
            return f"{self.value:,}"
        return f"<{self.below}" if self.below else f"≥{self.value:,}" if self.value else WITHHELD


class Numbers(Schema):
    mean: float | None
    sd: float | None
    partial: bool = False
    """Whether some site withheld its share."""

    def __str__(self) -> str:
        if self.mean is None:
            return WITHHELD if self.partial else "–"
        digits = max(2 - math.floor(math.log10(self.sd or abs(self.mean) or 1)), 0)
        style = f",.{digits}f" if digits < 7 else ".4g"
        spread = "" if self.sd is None else f" ({self.sd:{style}})"
        return f"{self.mean:{style}}{spread}{'†' * self.partial}"


class Profile(Schema):
    """The figures of one site, or of all."""

    rows: Count
    numbers: dict[str, Numbers]
    levels: dict[str, dict[str, Count]]
    missing: dict[str, Count]

    def share(self, column: str, level: str) -> str:
        count = self.levels[column][level]
        if count.partial or self.rows.partial or not self.rows.value:
            return str(count)
        return f"{count} ({count.value / self.rows.value:.1%})"


class Description(Schema):
    columns: list[str]
    overall: Profile
    sites: dict[str, Profile | None]
    """None for a site that refused to be shown on its own."""
    mismatches: list[str]
    """Columns whose unit seems to differ between sites."""
    notes: list[str]
    exact: bool = True
    """Whether no figure holds cover."""

    def header(self) -> list[str]:
        return ["", "Overall", *self.sites]

    def lines(self) -> list[list[str]]:
        """The table's cells, row by row."""
        profiles = [self.overall, *self.sites.values()]
        lines = [["Rows", *(str(p.rows) if p else WITHHELD for p in profiles)]]
        for column in self.columns:
            if column in self.overall.numbers:
                cells = (str(p.numbers[column]) if p else "" for p in profiles)
                lines.append([f"{column}, mean (SD)", *cells])
            else:
                lines.append([f"{column}, n (%)", *[""] * len(profiles)])
                for level in self.overall.levels[column]:
                    cells = (p.share(column, level) if p else "" for p in profiles)
                    lines.append([f"  {level}", *cells])
            if str(self.overall.missing[column]) != "0":
                lines.append(
                    ["  missing", *(str(p.missing[column]) if p else "" for p in profiles)]
                )
        return lines

    def remarks(self) -> list[str]:
        """What goes below the table."""
        partial = any(numbers.partial for numbers in self.overall.numbers.values())
        marked = ["† leaves out the sites that withheld it, for a rare value or an outlier."]
        return [*self.notes, *marked * partial]

    def sections(self) -> list[Section]:
        return [Section("Table 1", {}, [Table(self.header(), self.lines())], self.remarks())]

    def html(self) -> Markup:
        template = templates().get_template("summary.html")
        return Markup(template.render(sections=self.sections(), alerts=self.mismatches))

    def __repr__(self) -> str:
        return as_text(self.sections(), self.mismatches)

    __str__ = __repr__

    def to_csv(self) -> str:
        below = [*self.mismatches, *self.remarks()]
        return csv_text([self.header(), *self.lines(), *([text] for text in below)])

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        lines = self.lines()
        index = [line[0] for line in lines]
        return pd.DataFrame([line[1:] for line in lines], index, pd.Index(self.header()[1:]))
