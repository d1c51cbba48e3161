"""The text of a fragment of HTML."""

import html
import re

_HIDDEN = re.compile(r"<!--.*?(?:-->|$)|<(script|style)\b.*?(?:</\1\s*>|$)", re.DOTALL | re.I)
_BREAK = re.compile(r"</?(?:p|br|div|li|tr|td|h\d|blockquote|pre)\b[^<>]*>", re.IGNORECASE)
_TAG = re.compile(r"</?[a-z][^<>]*>", re.IGNORECASE)
_ENDLESS_NUMBER = re.compile(r"&#\d{100,};?")
_REFERENCES = re.compile(r"(?:&#(?:\d+|x[\da-f]+);)+", re.IGNORECASE | re.ASCII)


def text_of(markup: str) -> str:
    markup = mend_references(markup)
    # Other tags leave no space, because Mastodon splits links and hashtags across spans.
    lines = html.unescape(_TAG.sub("", _BREAK.sub("\n", _HIDDEN.sub("", markup)))).split("\n")
    return "\n".join(filter(None, map(str.strip, lines)))


def mend_references(markup: str) -> str:
    """Joins the halves of an emoji, as in &#55357;&#56832;, and replaces what is no character."""
    return _REFERENCES.sub(_mended, _ENDLESS_NUMBER.sub("&#65533;", markup))


def _mended(references: re.Match[str]) -> str:
    halves = "".join(map(_character, references[0][2:-1].lower().split(";&#")))
    whole = halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return "".join(f"&#{ord(character)};" for character in whole)


def _character(number: str) -> str:
    try:
        return chr(int(number[1:], 16) if number.startswith("x") else int(number))
    except (ValueError, OverflowError):
        return "\ufffd"
