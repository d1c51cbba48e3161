"""Formats alerts for Slack's incoming webhooks, and for receivers that accept the same format.

Slack shows `blocks`, while Mattermost and Discord show `text`. Those two ignore the settings that
turn mentions off, and each has its own escapes. So in untrusted text, every character that any of
the three would interpret is replaced with a look-alike.
"""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from html import escape
from itertools import accumulate
from typing import Any
from urllib.parse import quote

from rainband.apps.stories.results import Alert, Corroborated, alert_row
from rainband.connectors.posts.post import Post
from rainband.core.terminal import count_of, printable

# In UTF-16 units. Slack allows 150 in a header, and Discord 2,000 in `text`.
_TITLE, _NAME, _QUOTE, _LINK, _FIELD, _TEXT = 130, 80, 500, 700, 3000, 2000

_LOOK_ALIKES = str.maketrans("@#<>*_~`[]|\\&.:", "＠＃‹›∗＿∼ˋ［］∣＼＆․∶")
_MARKUP = re.compile(
    r"""
    [@#<>*_~`\[\]|\\]
    | &(?=\#?\w+;)                               # An entity, which may stand for any of those.
    | (?!(?<=[0-9]).[0-9]) [.:](?=[\w/+-])       # In an address or an emoji's name, not a number.
    """,
    re.VERBOSE,
)
_WEB_ADDRESS = re.compile(r"https?://([a-z0-9][a-z0-9.-]*)(?::\d+)?(?:[/?#].*)?", re.I | re.A)

Message = dict[str, Any]


def alert_message(alert: Alert) -> Message:
    """Return the message for an alert. The key `alert` has its fields, for programs."""
    facts = f"{count_of(alert.size, 'post')} by {count_of(alert.authors, 'author')}"
    if alert.age is not None:
        facts += f" in {_format_duration(alert.age)}"
    if alert.time:
        facts += f", as of {_format_time(alert.time)}"
    parts = [_quotation("First post", alert.first_post)]
    if alert.typical_post.text != alert.first_post.text:
        parts.append(_quotation("Typical post", alert.typical_post))
    message = _message("Update" if alert.is_update else "Breaking", alert.key_words, facts, parts)
    return message | {"alert": _sanitize_json(alert_row(alert))}


def corroboration_message(news: Corroborated) -> Message:
    """Return the message for a corroboration.

    The key `corroboration` has its fields, for programs. Its `event` matches the alert's.
    """
    key_words, page = news.key_words, news.corroboration
    facts = f"{count_of(page.edits, 'edit')} by {count_of(page.editors, 'editor')}"
    source = _joined("Wikipedia page", _link(page.link))
    parts = [(_sanitize(page.title, _QUOTE), source)]
    message = _message(
        "Corroborated", key_words, f"{facts}, as of {_format_time(page.time)}", parts
    )
    fields = {name: getattr(page, name) for name in page.__struct_fields__}
    about = {"story": news.story, "event": news.event, "key_words": key_words}
    return message | {"corroboration": _sanitize_json(about | fields)}


def _message(
    kind: str, key_words: Sequence[str], facts: str, parts: Sequence[tuple[str, str]]
) -> Message:
    """Build a message. Each part is a quotation in plain text, and its source in mrkdwn."""
    title = f"{kind}: {_sanitize(', '.join(key_words), _TITLE) or 'a story'}"
    blocks: list[Message] = [
        {"type": "header", "text": _plain(title)},
        {"type": "section", "text": _plain(facts)},
    ]
    paragraphs = [f"{_escaped(title)}\n{facts}"]
    for words, source in parts:
        caption = {"type": "mrkdwn", "text": source, "verbatim": True}
        blocks.append({"type": "section", "text": _plain(f"“{words}”")})
        blocks.append({"type": "context", "elements": [caption]})
        paragraphs += [f"\n\n{source}", f"\n> “{_escaped(words)}”"]
    text = [item for item in accumulate(paragraphs) if _truncate(item, _TEXT) == item][-1]
    return {"text": text, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


def _quotation(label: str, post: Post) -> tuple[str, str]:
    author, feed = (_escaped(_sanitize(item or "", _NAME)) for item in (post.author, post.feed))
    time = _format_time(post.time) if post.time else ""
    return _sanitize(post.text, _QUOTE), _joined(label, author, time, _link(post.link) or feed)


def _plain(text: str) -> Message:
    return {"type": "plain_text", "text": text, "emoji": False}


def _joined(*parts: str) -> str:
    return " · ".join(filter(None, parts))


def _link(link: str | None) -> str:
    """Return a link labelled with its host, so that it cannot pose as another site."""
    if (address := _address(link)) and (found := _WEB_ADDRESS.fullmatch(address)):
        return f"<{_escaped(address)}|{found[1]}>"
    return ""


def _address(link: str | None) -> str | None:
    if not (link and _WEB_ADDRESS.fullmatch(link)):
        return None
    address = _percent_encode(link, "%#?&=+,")
    return address if len(_escaped(address)) <= _LINK else None


def _sanitize_json(value: Any, name: str = "") -> Any:
    """Sanitize a JSON value. Ids and links are percent-encoded, so programs can still use them."""
    match value:
        case dict():
            return {key: _sanitize_json(item, key) for key, item in value.items()}
        case tuple() | list():
            return list(map(_sanitize_json, value))
        case datetime():
            return value.isoformat()
        case str() if name == "link":
            return _address(value)
        case str() if name in ("id", "story", "event", "raised_by"):
            return _percent_encode(value[:_FIELD], "")
        case str():
            return _sanitize(value, _FIELD)
    return value


def _percent_encode(text: str, safe: str) -> str:
    return quote(text, safe=f":/{safe}", errors="replace").replace("~", "%7E")


def _sanitize(text: str, max_units: int) -> str:
    line = _truncate(printable(" ".join(text.split())), max_units)
    return _MARKUP.sub(lambda found: found[0].translate(_LOOK_ALIKES), line)


def _truncate(text: str, max_units: int) -> str:
    units = text.encode("utf-16-le")
    return (
        text
        if len(units) <= 2 * max_units
        else f"{units[: 2 * max_units - 2].decode('utf-16-le', 'ignore')}…"
    )


def _escaped(text: str) -> str:
    return escape(text, quote=False)


def _format_time(time: datetime) -> str:
    return f"{time.astimezone(UTC) if time.tzinfo else time:%Y-%m-%d %H:%M} UTC"


def _format_duration(span: timedelta) -> str:
    hours, minutes = divmod(max(span // timedelta(minutes=1), 0), 60)
    if hours:
        return f"{hours:,} h {minutes} min"
    return f"{minutes} min" if minutes else "under a minute"
