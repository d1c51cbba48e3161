"""The text of a fragment of HTML."""

import html
import re

_HIDDEN = re.compile(r"<!--.*?(?:-->|$)|<(script|style)\b.*?(?:</\1\s*>|$)", re.DOTALL | re.I)
_BREAK = re.compile(r"</?(?:p|br|div|li|tr|td|h\d|blockquote|pre)\b[^<>]*>", re.IGNORECASE)
_TAG = re.compile(r"</?[a-z][^<>]*>", re.IGNORECASE)


def text_of(markup: str) -> str:
    # Other tags leave no space, because Mastodon splits links and hashtags across spans.
    lines = html.unescape(_TAG.sub("", _BREAK.sub("\n", _HIDDEN.sub("", markup)))).split("\n")
    return "\n".join(filter(None, map(str.strip, lines)))
