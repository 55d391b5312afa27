"""Analyses of the analyst's own files or data frames."""

from pathlib import Path
from typing import Any, cast

from fedfit.local import federate
from fedfit.model import Model
from fedfit.progress import ProgressDisplay
from fedfit.sources import read_sites
from fedfit_client.privacy.policy import Policy
from fedfit_common.study.definition import Study
from fedfit_server.analyses.registry import analysis_of
from fedfit_server.federation.federation import Journal
from fedfit_server.results.curves import Curves
from fedfit_server.results.table_one import Description

type StudyLike = Study | dict[str, Any] | str | Path


def fit(
    study: StudyLike,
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
    with ProgressDisplay(quiet=not progress) as journal:
        result = analyse(study, "fit", data, split_by, policy, journal)
    return Model(result)


def describe(
    data: Any,
    study: StudyLike | None = None,
    *,
    split_by: str | None = None,
    by_site: bool = True,
    policy: str | Path | None = None,
) -> Description:
    """Table 1 of the study's variables on its rows or, without a model, of every column.

    `data`, `study`, `split_by` and `policy` are as in `fedfit.fit`.
    """
    return cast(
        Description, analyse(study or {}, "describe", data, split_by, policy, by_site=by_site)
    )


def survival(
    study: StudyLike, data: Any, *, split_by: str | None = None, policy: str | Path | None = None
) -> Curves:
    """Kaplan-Meier curves by group, as for "Surv(time, status) ~ sex", and the log-rank test.

    The arguments are as in `fedfit.fit`.
    """
    return cast(Curves, analyse(study, "survival", data, split_by, policy))


def analyse(
    study: StudyLike,
    kind: str,
    data: Any,
    split_by: str | None,
    policy: str | Path | None,
    journal: Journal | None = None,
    **options: Any,
) -> Any:
    analysis = analysis_of(kind, study, options)
    rules = None if policy is None else Policy.from_toml(Path(policy))
    return analysis.run(federate(analysis.study, read_sites(data, split_by), journal, rules))
