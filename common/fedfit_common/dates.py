"""Dates and times as people write them. The patterns suit both Python and Arrow."""

import re
from contextlib import suppress
from datetime import MAXYEAR, MINYEAR, UTC, datetime, timedelta

_MONTHS = "january february march april may june july august september october november december"
_NAMES = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, len(name))
}
_NAME = f"(?i:{'|'.join(_NAMES)})"
_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_MONTH, _DAY = "(?:0?[1-9]|1[0-2])", "(?:0?[1-9]|[12][0-9]|3[01])"
_SEP, _GAP, _ORDINAL = "[-/.] ?", r"[-/.,]? ?", "(?:st|nd|rd|th)?"
_TIME = (
    r"(?:(?:, |[ T:])([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:[.,][0-9]+)?))?"
    r"(?: ?((?i:[ap]m)))?(?: ?(Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?))?)?"
)
_DAYS = {
    "date": f"{_YEAR}{_SEP}{_MONTH}{_SEP}{_DAY}|{_YEAR}-{_NAME}-{_DAY}"
    f"|(?:{_DAY}{_ORDINAL}{_GAP}{_NAME}{_GAP}|{_NAME}{_GAP}{_DAY}{_ORDINAL}(?:, ?|[-/ ])){_YEAR}",
    "either first": f"{_MONTH}{_SEP}{_MONTH}{_SEP}{_YEAR}",
    "day first": f"{_DAY}{_SEP}{_MONTH}{_SEP}{_YEAR}",
    "month first": f"{_MONTH}{_SEP}{_DAY}{_SEP}{_YEAR}",
}
STYLES = {style: f"({day}){_TIME}" for style, day in _DAYS.items()}
"""A text has the first that fits."""
SHORT_YEAR = f"(?:{_DAY}{_SEP}{_DAY}{_SEP}|{_DAY}{_GAP}{_NAME}{_GAP})[0-9]{{2}}{_TIME}"

_PATTERNS = {style: re.compile(pattern) for style, pattern in STYLES.items()}


def style_of(text: str) -> str | None:
    return next((style for style, pattern in _PATTERNS.items() if pattern.fullmatch(text)), None)


def parse(text: str, day_first: bool = True) -> datetime:
    """`day_first` settles 03/04/2024. Raises ValueError for what is no date, as 31/02/2024."""
    if text[4:8:3] == "--":
        with suppress(ValueError):
            return datetime.fromisoformat(text)  # much quicker
    if (style := style_of(text)) is None or not (match := _PATTERNS[style].fullmatch(text)):
        raise ValueError("not a date")
    day, hour, minute, second, half, zone = match.groups()
    numbers = [int(number) for number in re.findall("[0-9]+", day)]
    if name := re.search(_NAME, day):
        numbers = [max(numbers), _NAMES[name[0][:3].lower()], min(numbers)]
    elif style == "month first" or (style == "either first" and not day_first):
        numbers = [numbers[2], *numbers[:2]]
    elif style != "date":
        numbers.reverse()
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour or 0)
    clock = f"{hours:02}:{minute or '00'}:{second or '00'}"
    offset = "Z" if zone in ("UTC", "GMT") else zone or ""
    return datetime.fromisoformat("{:04}-{:02}-{:02}T".format(*numbers) + clock + offset)


def period(text: str) -> tuple[datetime, timedelta] | None:
    """The start and length of the day, minute or second that a text names beyond doubt."""
    try:
        start = parse(text)
    except ValueError:
        return None
    if style_of(text) in (None, "either first"):
        return None
    clock = re.search(r"[ T:]\d+:\d\d(:\d\d)?(?:[.,](\d+))?", text)
    seconds = 86400 if not clock else 10 ** -len((clock[2] or "")[:6]) if clock[1] else 60
    return start, timedelta(seconds=seconds)


def in_utc(moment: datetime) -> datetime:
    """A time without a zone stays as it is, and so does one at the calendar's very end."""
    return moment.astimezone(UTC) if moment.tzinfo and MINYEAR < moment.year < MAXYEAR else moment


def written(moment: datetime) -> str:
    """As 2024-12-31, with any time after it."""
    return moment.isoformat(" ").removesuffix(" 00:00:00")
