"""Sites never code alike: finds labels and codes that differ between them, and says how to mend."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from fedfit_common import dates
from fedfit_common.errors import DataError
from fedfit_common.labels import (
    canonical,
    codes_advice,
    fold,
    is_number,
    likeness,
    listing,
    ordered,
    plain,
    recoding,
    same_meaning,
    whole,
)
from fedfit_common.study.formulas.tokens import quote

type Labels = Mapping[str, Sequence[str]]
"""One column's labels at each site."""
type Changes = dict[str, str | None]

_PAIRS = [("0", "1"), ("1", "2"), ("-1", "1")]
_FEW = 30
_NUMBERED = re.compile(r"[^\d.<>]*\d+[^\W\d]?")
_STATUSES = [("0", "1"), ("1", "2"), ("false", "true"), ("no", "yes"), ("n", "y")]


def status(column: str, levels: Sequence[str]) -> tuple[str, str]:
    """The labels of censoring and of the event, read as R reads them. One of them may be unused."""
    found = {fold(canonical(text)): text for text in levels}
    for censored, event in _STATUSES:
        if len(found) == len(levels) and found.keys() <= {censored, event}:
            return found.get(censored, censored), found.get(event, event)
    raise DataError(
        f"the status {column!r} has {listing(levels)}, but needs 0 and 1, 1 and 2, or no and yes. "
        f"Or name the event, as in Surv(time, {quote(column)} == {levels[-1]!r})"
    )


def spellings(column: str, own: Labels, rule: str | None) -> dict[str, str]:
    """The level of each label. Spellings of a number are one level, unless a site has both."""
    level = {text: text for labels in own.values() for text in labels}
    groups = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))
    for site, labels in own.items():
        for text in labels:
            groups[canonical(text)][text].append(site)
    split = [group for group in groups.values() if len(group) > 1 and rule != "keep"]
    for group in split:
        sites = [site for holders in group.values() for site in holders]
        if rule is None and len(set(sites)) < len(sites):
            continue
        shortest, *longer = sorted(group, key=lambda text: (len(text), text))
        for text in longer:
            padded = len(split) > 1 and _is_padded(text, shortest, own[group[text][0]])
            if rule is None and whole(text) != whole(shortest) and not padded:
                raise DataError(
                    f"column {column!r} has the code {text!r} at {_sites(group[text])}, but "
                    f"{shortest!r} at {_sites(group[shortest])}. {codes_advice(column)} Or add to "
                    f"the source file of {_sites(group[shortest])}:\n"
                    f"{recoding(column, {shortest: text})}"
                )
            level[text] = shortest
    short = plain(set(level.values()))
    return {text: short[spelling] for text, spelling in level.items()}


def _is_padded(text: str, shortest: str, labels: Sequence[str]) -> bool:
    """Whether it is 0.50 for 0.5, at a site that writes all its numbers to two places."""
    places = {len(label.partition(".")[2]) for label in labels}
    return "." in text and text.startswith(shortest) and len(places) == 1 and len(labels) > 1


def clash(column: str, own: Labels, may_keep: bool = True) -> str | None:
    """A message with the lines to add, if some sites seem to code the same things otherwise."""
    holders = defaultdict[frozenset[str], list[str]](list)
    for site, listed in own.items():
        if listed:
            holders[frozenset(map(likeness, listed))].append(site)
    if len(holders) < 2:
        return None
    # The others are to follow the coding of most sites, and words sooner than letters or numbers.
    usual = max(holders, key=lambda s: (len(s) > 1, len(holders[s]), min(map(len, s)) > 1))
    theirs, linked, nested = own[holders[usual][0]], _linked(usual, holders), _is_nested(own, 3)
    mends = []
    for labels, sites in holders.items():
        if labels <= usual or any(map((labels | usual).issubset, holders)):
            continue
        mine = own[sites[0]]
        changes = _shift(mine, theirs) or _translation(mine, theirs, holders)
        apart = labels.isdisjoint(linked) and min(len(labels), len(usual)) > 1
        if changes or (apart and not nested and not _are_numbered(mine, theirs, sites)):
            unknown = [text for text in mine if likeness(text) not in usual and text not in changes]
            changes |= dict.fromkeys(unknown[:_FEW] if apart else ())
            mends.append((sites, mine, changes))
    if not mends:
        return None
    found = "; ".join(f"{listing(mine)} at {_sites(sites)}" for sites, mine, _ in mends[:_FEW])
    lines = (
        f"In the source file of {_sites(sites)}:\n{recoding(column, changes)}"
        for sites, _, changes in mends[:_FEW]
    )
    keep = (
        "If the sites really have different levels, as they have wards of their own, set "
        f'codes = {{ "{column}" = "keep" }} in the study. '
    )
    return (
        f"column {column!r} is coded {listing(theirs)} at {_sites(holders[usual])}, but {found}. "
        f"{keep * may_keep}To make them alike, check these lines against the codebook and add "
        f"them.\n{'\n'.join(lines)}"
    )


def notes(column: str, own: Labels) -> Iterator[str]:
    """On what is fitted as it stands, and may not be meant."""
    labels = ordered(text for labels in own.values() for text in labels)
    if _is_nested(own, 2) and len(labels) > len(own):
        yield f"No two sites share a level of {column}, so its effects include those of the sites."
    numbers = Counter(map(whole, labels))
    if twins := [text for text in labels if numbers[whole(text)] > 1]:
        yield f"{column} has the separate levels {listing(twins)}. {codes_advice(column)}"
    if "?" in labels:
        yield f"{column} has the level '?'. If it means a gap, add it to a source file's `missing`."


def _is_nested(own: Labels, least: int) -> bool:
    """Whether each of several sites has labels that no other has."""
    counts = Counter(text for labels in own.values() for text in set(map(likeness, labels)))
    return sum(map(bool, own.values())) >= least and set(counts.values()) == {1}


def _linked(start: frozenset[str], sets: Collection[frozenset[str]]) -> set[str]:
    """The labels of all the sites that share one with these, even by way of other sites."""
    linked, size = set(start), 0
    while size < (size := len(linked)):
        linked.update(*(labels for labels in sets if not linked.isdisjoint(labels)))
    return linked


def _shift(mine: Sequence[str], theirs: Sequence[str]) -> Changes:
    """Codes that count from 1 beside codes that count from 0."""
    mine, theirs = (sorted(labels, key=lambda text: (len(text), text)) for labels in (mine, theirs))
    counting = [[str(start + step) for step in range(len(mine))] for start in (0, 1)]
    pairs = [[pair for pair in _PAIRS if {*pair} == {*labels}] for labels in (mine, theirs)]
    if all(pairs):
        return dict(zip(pairs[0][0], pairs[1][0], strict=True))
    shifted = len(mine) > 1 and sorted([mine, theirs]) == counting
    return dict(zip(mine, theirs, strict=True)) if shifted else {}


def _translation(
    mine: Sequence[str], theirs: Sequence[str], sets: Collection[frozenset[str]]
) -> Changes:
    """Labels that seem to mean one of theirs, where no site has both."""
    changes: Changes = {}
    for text in mine if max(len(mine), len(theirs)) <= _FEW else ():
        alike = [other for other in theirs if same_meaning(text, other)]
        if len(alike) == 1 and not any({likeness(text), likeness(*alike)} <= s for s in sets):
            changes[text] = alike[0]
    # Where 1 stands beside 2, it may mean No as well as Yes.
    return {} if any(is_number(t) and t not in ("0", "1") for t in (*mine, *theirs)) else changes


def _are_numbered(mine: Sequence[str], theirs: Sequence[str], sites: Iterable[str]) -> bool:
    """Whether the labels name places or times, as Ward 3, 101, 2024 and North ICU at North do."""
    labels = [*mine, *theirs]
    if all(text.isdecimal() for text in labels):
        numbers = sorted(map(int, labels))
        return numbers[0] >= 100 or (numbers[0] > 0 and numbers[-1] - numbers[0] < len(numbers))
    names = set(map(fold, sites))
    return (
        all(_NUMBERED.fullmatch(text) and not is_number(text) for text in labels)
        or all(map(dates.style_of, labels))
        or all(names & {*re.split(r"[\W_]+", fold(text))} for text in mine)
    )


def _sites(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return f"site{'s' * (len(names) > 1)} {', '.join(names[:8])}{more}"
