"""One spelling for column names and level labels, whichever file or study they come from."""

import difflib
import math
import re
import unicodedata
from collections.abc import Iterable

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
ISO_DATE = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d\S*)?"
EXACT_INTEGERS = 2**53

_INVISIBLE = re.compile("[\x00\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_NUMBER = re.compile(NUMBER)


def clean(text: str) -> str:
    """Without padding, and with one form of each space and accent."""
    text = " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def fold(text: str) -> str:
    """Equal for texts that differ only in case or in the width of their letters."""
    return unicodedata.normalize("NFKC", text).casefold()


def label(value: str | float) -> str:
    """The level that a value stands for. 3, 3.0 and "03" are one level, as they are one number."""
    if isinstance(value, str):
        value = clean(value)
        if value.lower() in ("true", "false"):  # each program has its own spelling
            return value.capitalize()
        if not _NUMBER.fullmatch(value) or abs(float(value)) >= EXACT_INTEGERS:
            return value
    return repr(float(value) + 0.0).removesuffix(".0")


def ordered(labels: Iterable[str], declared: Iterable[str] = ()) -> list[str]:
    """Each label once: as declared, then numbers by size, then text by the alphabet."""
    places = {text: place for place, text in enumerate(declared)}

    def rank(text: str) -> tuple[float, float, str, str]:
        size = float(text) if _NUMBER.fullmatch(text) else math.inf
        return places.get(text, math.inf), size, fold(text), text

    return sorted(set(labels), key=rank)


def listing(names: Iterable[str], most: int = 12) -> str:
    """Names for a message."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def suggestion(name: str, known: Iterable[str]) -> str:
    """For a name that may be mistyped. Empty if none is close."""
    spelling = {fold(text): text for text in known if len(text) <= 100}
    close = difflib.get_close_matches(fold(name), spelling, cutoff=0.75)
    return f"did you mean {' or '.join(repr(spelling[text]) for text in close)}?" if close else ""


def likeness(text: str) -> str:
    """Equal for labels that may well be one level, typed in two ways."""
    return fold(text).rstrip(".")


def case_advice(column: str) -> str:
    return (
        f'In the study, set label_case = {{ "{column}" = "merge" }} to make them one level, '
        'or "keep" to tell them apart.'
    )
