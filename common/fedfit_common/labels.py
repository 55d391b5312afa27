"""One spelling for column names and level labels, whichever file or study they come from."""

import difflib
import json
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
EXACT_INTEGERS = 2**53

_INVISIBLE = re.compile("[\x00\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_NUMBER = re.compile(NUMBER)
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")
_MEANINGS = [
    {*words.split()}
    for words in (
        "1 y yes t true j ja oui si sí sim + pos positive present",
        "0 n no f false nein nee non não nej - neg negative absent",
        "f w female woman women frau weiblich femme mujer vrouw",
        "m male man men mann männlich homme hombre",
    )
]


def clean(text: str) -> str:
    """Without padding, and with one form of each space and accent."""
    text = " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def fold(text: str) -> str:
    """Equal for texts that differ only in case or in the width of their letters."""
    return unicodedata.normalize("NFKC", text).casefold()


def label(value: str | float) -> str:
    """A text keeps its spelling, as it may be a code. A typed number takes its shortest."""
    if not isinstance(value, str):
        return repr(float(value) + 0.0).removesuffix(".0")
    value = clean(value)
    # Each program has its own spelling of truth values.
    return value.capitalize() if value.lower() in ("true", "false") else value


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def canonical(text: str) -> str:
    """Equal for all the spellings of one number: 3, 03 and 3.00."""
    return label(float(text)) if is_number(text) and abs(float(text)) < EXACT_INTEGERS else text


def whole(text: str) -> str:
    """1.0 as 1. A program that holds whole numbers as floats writes them so."""
    return match[1] if (match := _WHOLE.fullmatch(text)) else text


def plain(labels: Collection[str]) -> dict[str, str]:
    """1.0 and 2.0 as 1 and 2, unless another label shows that they are codes."""
    short = {text: whole(text) for text in labels}
    are_whole = all(text.removeprefix("-").isdigit() for text in short.values())
    return short if are_whole and len({*short.values()}) == len(short) else {t: t for t in labels}


def finder(
    levels: Sequence[str], key: Callable[[str], str] = str, by_number: bool = True
) -> Callable[[str], int]:
    """A label's place among the levels, or -1.

    Failing its own spelling, it takes the only level with its number, or only 1 for 1.0.
    """
    loose = canonical if by_number else whole
    exact = {key(level): place for place, level in enumerate(levels)}
    near: dict[str, int] = {}
    for place, level in enumerate(map(loose, levels)):
        near[level] = -1 if level in near else place
    return lambda text: exact.get(key(text), near.get(loose(text), -1))


def ordered(labels: Iterable[str], declared: Iterable[str] = ()) -> list[str]:
    """Each label once: as declared, then numbers by size, then text by the alphabet."""
    places = {text: place for place, text in enumerate(declared)}

    def rank(text: str) -> tuple[float, float, str, str]:
        size = float(text) if is_number(text) else math.inf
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


def same_meaning(one: str, other: str) -> bool:
    """Whether two sites may well mean one level by these, as by N and No, or by 1 and True."""
    short, long = sorted((likeness(one), likeness(other)), key=len)
    if any({short, long} <= words for words in _MEANINGS):
        return True
    is_cut = long.isalpha() and long.startswith(short) and len(short) <= min(4, len(long) - 2)
    return is_cut and bool(short.strip("ivx"))  # stage I is no short form of stage III


def codes_advice(column: str) -> str:
    return (
        f'In the study, set codes = {{ "{column}" = "merge" }} to make all spellings of a number '
        'one code, or "keep" to tell them apart.'
    )


def recoding(column: str, changes: Mapping[str, str | None]) -> str:
    """Lines for a source file. A new label that is not known is left for the steward to fill in."""
    quote = partial(json.dumps, ensure_ascii=False)
    lines = (
        f"{quote(old)} = {'...' if new is None else quote(new)}" for old, new in changes.items()
    )
    return "\n".join([f"[recode.{quote(column)}]", *lines])


def case_advice(column: str) -> str:
    return (
        f'In the study, set label_case = {{ "{column}" = "merge" }} to make them one level, '
        'or "keep" to tell them apart.'
    )
