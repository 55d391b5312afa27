"""A study on the analyst's own files or data frames."""

from pathlib import Path
from typing import Any

from fedfit.local import fit_local
from fedfit.model import Model
from fedfit.progress import ProgressDisplay
from fedfit.sources import read_sites
from fedfit_client.privacy.policy import Policy
from fedfit_common.study.definition import Study


def fit(
    study: Study | dict[str, Any] | str | Path,
    data: Any,
    *,
    split_by: str | None = None,
    policy: str | Path | None = None,
    progress: bool = False,
) -> Model:
    """Fit a study in this process, as `fedfit fit` does.

    study: a Study, its settings, the path of its TOML file, or a formula alone.
    data: a path or a pandas or Polars data frame; a list of them, one for each site; or a
        mapping from site names to them.
    split_by: a column, each value of which is a site.
    policy: a steward's policy file, to rehearse the study under its guards.
    progress: show the rounds on standard error.
    """
    study = Study.of(study)
    rules = None if policy is None else Policy.from_toml(Path(policy))
    with ProgressDisplay(quiet=not progress) as journal:
        result = fit_local(study, read_sites(data, split_by), journal, rules)
    return Model(result)
