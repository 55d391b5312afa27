"""The record's terms, for a steward who is no programmer."""

from collections import Counter

from fedfit_client.privacy.disclosure import EXACT, STATUS, explain

__all__ = ["EXACT", "STATUS", "explain"]

TONES = {"waiting": "waiting", "expired": "stopped", "rejected": "failed", "exact": "invited"}
"""The colours of decisions. The others are green."""

DAYS = {"30": "30 days", "90": "90 days", "365": "a year", "0": "an unlimited time"}

EVENTS = {
    "waiting": "A study began to wait for you",
    "admitted": "The standing rule admitted a study",
    "approved": "You approved a study",
    "exact": "You approved a study exactly",
    "rejected": "You rejected a study",
    "reply": "Sums left the site",
    "check": "The site took part in a check between sites",
    "refused": "The site refused to answer",
    "error": "The site answered with an error",
    "denied": "A caller was turned away",
    "malformed": "A request could not be read",
    "reset": "The record of what has left was reset",
    "enrolled": "The site joined a server",
    "started": "The site started",
    "stopped": "The site stopped",
    "signed in": "Somebody signed in to this page",
}

_ANSWERS = {
    "Numbers of rows, and the labels of text columns": "survey",
    "Counts, means and spreads": "describe open spread waves",
    "Sums for fitting a model": "gradient hessian covariances tails dispersion intercepts",
    "Sums for a model's standard errors": "scores influence lattice proportionality",
    "Numbers of events and censored patients in intervals of time": "life_table",
    "Sums over the patients at risk in those intervals": "risk_sets",
    "Sums of a model's errors": "errors bins",
    "Models fitted to this site's rows alone": "fit",
}
_ANSWER_TO = {kind: text for text, kinds in _ANSWERS.items() for kind in kinds.split()}


def answers(questions: Counter[str]) -> list[str]:
    return list(dict.fromkeys(_ANSWER_TO.get(kind, f"Other sums ({kind})") for kind in questions))
