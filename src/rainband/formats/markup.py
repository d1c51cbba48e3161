"""Converts HTML fragments and HTML-escaped text to plain text."""

import html
import re
from html.entities import html5

_HIDDEN = re.compile(r"<!--.*?(?:-->|$)|<(script|style)\b.*?(?:</\1\s*>|$)", re.DOTALL | re.I)
_BREAK = re.compile(r"</?(?:p|br|div|li|tr|td|h\d|blockquote|pre)\b[^<>]*>", re.IGNORECASE)
_TAG = re.compile(r"</?[a-z][^<>]*>", re.IGNORECASE)
_OVERLONG_REFERENCE = re.compile(r"&#\d{100,};?")
_REFERENCES = re.compile(r"(?:&#(?:\d+|x[\da-f]+);)+", re.IGNORECASE | re.ASCII)
_ENTITY = re.compile(rf"&(\w+;)|{_REFERENCES.pattern}", re.IGNORECASE | re.ASCII)


def unescape(text: str) -> str:
    """Decode complete entities only, once. `html.unescape` would corrupt "?a=1&copy=2"."""
    if "&" not in text:
        return text
    if len(parts := text.split("&amp;")) == text.count("&") + 1:  # Fast path: only &amp;.
        return "&".join(parts)
    return _ENTITY.sub(_decode_entity, text)


def html_to_text(markup: str) -> str:
    markup = repair_references(markup)
    # Other tags leave no space, because Mastodon splits links and hashtags across spans.
    lines = html.unescape(_TAG.sub("", _BREAK.sub("\n", _HIDDEN.sub("", markup)))).split("\n")
    return "\n".join(filter(None, map(str.strip, lines)))


def repair_references(markup: str) -> str:
    """Join surrogate pairs, such as &#55357;&#56832;, and replace invalid character references."""
    return _REFERENCES.sub(_repair_match, _OVERLONG_REFERENCE.sub("&#65533;", markup))


def _decode_entity(entity: re.Match[str]) -> str:
    if name := entity[1]:
        return html5.get(name, entity[0])
    return html.unescape(_repair_match(entity))


def _repair_match(references: re.Match[str]) -> str:
    halves = "".join(map(_character, references[0][2:-1].lower().split(";&#")))
    whole = halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return "".join(f"&#{ord(character)};" for character in whole)


def _character(number: str) -> str:
    try:
        return chr(int(number[1:], 16) if number.startswith("x") else int(number))
    except (ValueError, OverflowError):
        return "\ufffd"
