"""Finds the user's copy of the Beijing Multi-Site Air-Quality Data."""

from pathlib import Path

from fedfit_common.errors import DataError

FILES = "PRSA_Data_*_*.csv"
SOURCE = "https://archive.ics.uci.edu/dataset/501"


def station_files(folder: Path) -> dict[str, Path]:
    """By the station's name."""
    if not (files := sorted(folder.resolve().rglob(FILES))):
        raise DataError(
            f"{folder} holds no station's file ({FILES}); download the Beijing Multi-Site "
            f"Air-Quality Data from {SOURCE} and unpack it there, inner archive included"
        )
    return {file.name.split("_")[2]: file for file in files}
