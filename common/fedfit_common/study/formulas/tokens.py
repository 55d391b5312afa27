"""The words of formulas and inclusion criteria."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple, NoReturn

from fedfit_common.errors import StudyError
from fedfit_common.labels import clean

MAX_NESTING = 20


_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    | (?P<name>\.*\w[\w.]*) | `(?P<quoted>[^`]+)` | (?P<text>"[^"]*"|'[^']*')
    | (?P<sign>\*\*|[<>=!]=|\S)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    position: int


class Tokens:
    """A cursor for recursive descent."""

    def __init__(self, text: str) -> None:
        self._text = text = unicodedata.normalize("NFC", text)
        self._tokens = [
            Token(kind, match[kind], match.start())
            for match in _TOKEN.finditer(text)
            if (kind := match.lastgroup)
        ] + [Token("end", "", len(text))] * 2
        self._index = self.depth = 0
        self.named: dict[str, None] = {}
        """The columns that have been read."""

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[self._index + ahead]

    def take(self) -> Token:
        self._index += 1
        return self.peek(-1)

    def accept(self, *words: str) -> str | None:
        """Take the next token if it is one of these signs or keywords."""
        kind, text, _ = self.peek()
        if kind in ("sign", "name") and text.lower() in words:
            return self.take().text.lower()
        return None

    def calls(self, *names: str) -> bool:
        kind, text, _ = self.peek()
        return kind == "name" and text in names and self.peek(1)[:2] == ("sign", "(")

    def begins(self, *words: str) -> bool:
        """Whether these signs or numbers come next."""
        ahead = self._tokens[self._index : self._index + len(words)]
        return tuple(token.text for token in ahead if token.kind != "quoted") == words

    def encloses(self, *words: str, skip: int = 0) -> bool:
        """Whether one of these signs or keywords lies in the bracket that is open after `skip`."""
        depth, ahead = 1, skip
        while depth and (token := self.peek(ahead)).kind != "end":
            if token.kind in ("sign", "name") and token.text.lower() in words and ahead > skip:
                return True
            depth += (token[:2] == ("sign", "(")) - (token[:2] == ("sign", ")"))
            ahead += 1
        return False

    def _ahead(self, sign: str) -> Iterator[int]:
        """Where the sign is still to come at this level of brackets."""
        depth = 0
        for kind, text, position in self._tokens[self._index :]:
            depth += kind == "sign" and (text in "([") - (text in ")]")
            if depth < 0:
                return
            if (kind, text, depth) == ("sign", sign, 0):
                yield position

    def more_arguments(self) -> bool:
        return any(self._ahead(","))

    def split(self, sign: str) -> list[str]:
        """The text, at each such sign outside brackets."""
        cuts = [-1, *self._ahead(sign), len(self._text)]
        return [self._text[start + 1 : end] for start, end in pairwise(cuts)]

    def expect(self, *words: str) -> str:
        return self.accept(*words) or self.fail(" or ".join(words))

    def finish(self, expected: str) -> None:
        if self.peek().kind != "end":
            self.fail(expected)

    def fail(self, expected: str) -> NoReturn:
        kind, text, position = self.peek()
        found = "the end" if kind == "end" else f"{text[:40]!r} at character {position + 1}"
        split = kind in ("name", "number") and self.peek(-1).kind == "name"
        hint = ". A name with spaces or signs goes in `backticks`" if split else ""
        raise StudyError(f"expected {expected}, but found {found}{hint}")

    @contextmanager
    def nested(self) -> Iterator[None]:
        """The inside of a bracket that has just been opened."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise StudyError(f"brackets nest more than {MAX_NESTING} deep")
        yield
        self.depth -= 1
        self.expect(")")

    def column(self) -> str:
        if self.peek().kind not in ("name", "quoted"):
            self.fail("a column name")
        self.named[name := clean(self.take().text)] = None
        return name

    def number(self) -> float:
        return float(self.numeral())

    def numeral(self) -> str:
        """A number as it is spelt, as it may be a code."""
        sign = "-" if self.accept("-", "+") == "-" else ""
        if self.peek().kind != "number" or not math.isfinite(float(self.peek().text)):
            self.fail("a number")
        return sign + self.take().text

    def sequence[T](self, item: Callable[[], T]) -> tuple[T, ...]:
        closing = "]" if self.expect("[", "(") == "[" else ")"
        items = [item()]
        while self.accept(","):
            items.append(item())
        self.expect(closing)
        return tuple(items)


def quote(column: str) -> str:
    """A column's name as a formula spells it."""
    match = _TOKEN.fullmatch(column)
    return column if match and match.lastgroup == "name" else f"`{column}`"
