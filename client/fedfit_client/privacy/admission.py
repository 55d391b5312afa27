"""Whether a study may run at all: its method, its columns and the steward's approval."""

from collections.abc import Callable

from fedfit_client.data.dataset import Dataset
from fedfit_client.privacy.approval import Approvals, Decision, Proposal
from fedfit_client.privacy.policy import Policy
from fedfit_client.privacy.state import State
from fedfit_common.errors import DataError, Pending, Refused, Rule
from fedfit_common.labels import fold, listing
from fedfit_common.protocol.envelope import Question
from fedfit_common.protocol.fitting import Gradient, Point, Scores
from fedfit_common.protocol.local import LocalFit
from fedfit_common.protocol.setup import Survey, Surveyed
from fedfit_common.study.definition import Study
from fedfit_common.study.plan import Plan


class Admission:
    def __init__(self, name: str, policy: Policy, state: State, note: Callable[..., None]) -> None:
        self._name = name
        self._policy = policy
        self._approvals = Approvals(state)
        self._note = note

    def propose(self, study: Study, name: str, dataset: Dataset) -> Proposal:
        """The study with just the columns that it names, if the policy lists them."""
        if study.method not in self._policy.methods:
            raise Refused.by(
                Rule.METHOD,
                f"the steward has not consented to {study.method}. Use "
                f"{listing(self._policy.methods)}, or ask the steward to add it to `methods`",
            )
        if study.timed and study.weights and not study.site_strata:
            raise Refused.by(
                Rule.METHOD, "weighted sums by interval of time stay here. Add strata(site())"
            )
        present = dataset.catalogue()
        if wrong := self._policy.unlisted(name, study.columns):
            raise Refused.by(
                Rule.COLUMNS,
                f"the steward does not list {listing(wrong)}. Use {listing(present)}, "
                "or ask the steward to add it to `columns`",
            )
        known = {fold(column) for column in present}
        if present and (
            absent := [column for column in study.columns if fold(column) not in known]
        ):
            raise DataError(f"there is no column {listing(absent)}; there are {listing(present)}")
        named = {fold(column) for column in study.columns}
        takes_all = study.uses_rest or not study.has_model
        columns = [
            c for c, kind in present.items() if fold(c) in named or (takes_all and kind != "id")
        ]
        return Proposal(study=study, dataset=name, columns=columns)

    def admit(self, proposal: Proposal, doubt: str) -> Decision | None:
        """`doubt` is any reason why a standing rule should not cover it."""
        decision, note = self._approvals.decision(proposal.id)
        if decision == "rejected":
            reason = f" ({note})" if note else ""
            raise Refused.by(
                Rule.APPROVAL, f"the steward rejected this study{reason}. Ask the steward"
            )
        rule = self._policy.standing_rule
        ruled = rule is not None and rule.admits(proposal.dataset)
        standing, why = ruled and not doubt, f", as {doubt}" if ruled and doubt else ""
        if decision is None and not standing and self._approvals.full():
            raise Refused.by(
                Rule.APPROVAL, "too many studies wait for the steward. Try again later"
            )
        if decision in (None, "waiting" if standing else "standing"):
            event = "admitted" if standing else "waiting"
            study = proposal.study.model_dump(mode="json", exclude_defaults=True)
            self._note(event, approval=proposal.short_id, dataset=proposal.dataset, settings=study)
            self._approvals.file(proposal, "standing" if standing else "waiting")
        if decision == "expired" or not (standing or decision in ("approved", "exact")):
            what = "has expired" if decision == "expired" else "is needed"
            command = f"fedfit site approve {proposal.short_id}"
            raise Pending(self._name, f"the steward's approval {what}{why}: `{command}`")
        return decision


def hidden_fault(study: Study, dataset: Dataset, site: str) -> str:
    """An error that only some rows cause would tell whether the criteria chose one of them."""
    if not (study.where and study.has_model):
        return ""
    whole = study.model_copy(update={"where": (), "missing": "drop"})
    try:
        found = Surveyed.model_validate(dataset.tell(Survey(study=whole)).facts)
        sites = (site,) if study.site_effects else ()
        formula = whole.terms(found.rest)
        splines = formula.unknotted if formula else {}
        knots = {label: tuple(range(len(spline.names) + 1)) for label, spline in splines.items()}
        plan = Plan(study=whole, rest=found.rest, levels=found.levels, knots=knots, sites=sites)
        design = dataset.design(plan, site)
        for _, _, y, _ in design.pieces():
            study.families[0].check(y)
    except ValueError:
        return "several criteria choose among rows that do not all suit the model"
    return ""


def check_consent(question: Question, study: Study) -> None:
    """A study that calls itself newton must also ask like newton."""
    points = (value for value in vars(question).values() if isinstance(value, Point))
    unsmoothed = isinstance(question, Gradient | Scores) and any(
        point.loss.kinked and not point.loss.width for point in points
    )
    if study.method == "newton" and (unsmoothed or isinstance(question, LocalFit)):
        raise Refused.by(
            Rule.METHOD,
            "fitted models and unsmoothed scores leave only for a published method that "
            "the steward consents to. Use a bandwidth above 0",
        )
