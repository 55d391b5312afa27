"""Users' text on its way to a terminal."""

import re

# Control characters but the line feed, and those that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out whatever a terminal would act on instead of showing."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
