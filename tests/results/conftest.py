import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from fedfit.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """The command line in this process, run in a fresh folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fedfit", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        code = exit.value.code
        return Outcome(1, out, err + code) if isinstance(code, str) else Outcome(code, out, err)

    return run


@pytest.fixture
def stays():
    """Three hospitals' rows, mixed, with a factor and noise that grows with age."""
    rng = np.random.default_rng(0)
    rows = 600
    age, ward = rng.uniform(2, 9, rows), rng.choice(["heart", "lung", "renal"], rows)
    days = 3 + 0.5 * age + 2 * (ward == "lung") + (0.2 + 0.2 * age) * rng.standard_t(4, rows)
    hospital = rng.choice(["north", "south", "west"], rows)
    return pd.DataFrame({"days": days, "age": age, "ward": ward, "hospital": hospital})
