"""Each experiment's records as a section of a Markdown page, with its figures."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedfit.experiments.beijing import PUBLISHED
from fedfit.experiments.figures import draw


def beijing(records: pd.DataFrame) -> str:
    rows = {}
    for name, fits in records.groupby("estimator", sort=False):
        rmse, mae = PUBLISHED.get(str(name), ("", ""))
        converged = fits["converged"].dropna()
        rows[name] = {
            "RMSE": f"{fits['rmse'].mean():.3f} ({fits['rmse'].std(ddof=0):.3f})",
            "published RMSE": rmse,
            "MAE": f"{fits['mae'].mean():.3f} ({fits['mae'].std(ddof=0):.3f})",
            "published MAE": mae,
            "converged": f"{converged.mean():.0%}" if len(converged) else "",
        }
    title = f"Mean test error (standard deviation). Splits: {records['seed'].nunique()}."
    return "\n\n".join(["## Beijing air quality", title, _table(pd.DataFrame(rows).T)])


def sparse(records: pd.DataFrame, out: Path) -> str:
    total, size = records["N"].max(), int(np.median(records["n"].unique()))
    final, rounds = records[records["round"].isna()], records.dropna(subset="round")
    by_total, by_size = final[final["n"] == size], final[final["N"] == total]
    main, count = by_total[by_total["N"] == total], records["seed"].nunique()
    accuracy = _means(main, "noise", "error", "{:.3f}") + _means(main, "noise", "f1", " ({:.2f})")
    cost = _means(by_total, "N", "seconds", "{:.2f}") + _means(by_total, "N", "rounds", " ({:.0f})")
    rounds = rounds[(rounds["N"] == total) & (rounds["n"] == size)]
    figures = {
        "rounds": (rounds, "round", f"N = {total:,}, n = {size:,}"),
        "total": (by_total, "N", f"n = {size:,}"),
        "size": (by_size, "n", f"N = {total:,}"),
    }
    for name, (rows, x, title) in figures.items():
        draw(rows, x, ["error", "f1"], title, out / f"sparse-{name}.png")
    fits = count * main["noise"].nunique()
    return "\n\n".join(
        [
            "## Sparse quantile regression",
            f"Mean l2 error (F1) at N = {total:,} and n = {size:,}. Repetitions: {count}.",
            _table(accuracy),
            *(f"![Error and F1 against {x}](sparse-{n}.png)" for n, (_, x, _) in figures.items()),
            f"Share of fits that converged at N = {total:,}, of {fits} for each cell.",
            _table(_means(by_size, "n", "converged", "{:.0%}")),
            f"CPU seconds of all sites and the server (exchanges) at n = {size:,}: "
            f"means of {fits} fits.",
            _table(cost),
        ]
    )


def low_rank(records: pd.DataFrame, out: Path) -> str:
    draw(records, "N", ["error", "rank"], "True rank 3", out / "low-rank.png")
    rows = {}
    for (noise, name), fits in records.groupby(["noise", "estimator"], sort=False):
        errors, largest = fits.groupby("N")["error"].mean(), fits[fits["N"] == fits["N"].max()]
        slope = np.polyfit(np.log(errors.index), np.log(errors), 1)[0]
        rows[f"{noise}, {name}"] = {
            **{f"N = {total:,}": f"{error:.3f}" for total, error in errors.items()},
            "slope": f"{slope:.2f}",
            "rank 3 at the largest N": f"{(largest['rank'] == 3).mean():.0%}",
        }
    return "\n\n".join(
        [
            "## Low-rank regression",
            "Mean l2 error, and its slope against N on log scales. "
            f"Repetitions: {records['seed'].nunique()}.",
            _table(pd.DataFrame(rows).T.rename_axis("noise, loss")),
            "![Error and rank against N](low-rank.png)",
        ]
    )


def _means(records: pd.DataFrame, by: str, measure: str, form: str) -> pd.DataFrame:
    values = records.astype({measure: float})
    return values.pivot_table(measure, by, "estimator", sort=False).map(form.format)


def _table(cells: pd.DataFrame) -> str:
    header = (cells.index.name or "", *cells.columns)
    lines = [header, ("---",) * len(header), *cells.itertuples(name=None)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
