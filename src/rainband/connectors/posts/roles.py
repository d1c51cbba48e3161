"""The roles of a post's columns: their usual names, and how to recognize their content."""

import re
from collections.abc import Sequence
from typing import Any

from rainband.formats.columns import ColumnFinder, Role, holds_for_most, is_unnamed
from rainband.formats.time_columns import looks_like_time, time_role

NOT_THE_POST = re.compile(
    "user|author|account|owner|profile|bio|page|channel|participant|member|name|location|place"
    "|^source|quoted|parent|entities|attachment|url|link|error",
    re.IGNORECASE,
)
"""Matches the names of fields that describe something else than the post itself."""

_TEXT_NAME = re.compile("text|body|message|content|comment|headline|sentence|review", re.I)
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{2}|[^\W\d_]{2}\S*")
"""Scripts without spaces count a word for every two characters."""
_MIN_WORDS = 3
_HANDLE = re.compile(r"@?[^\W\d][\w.-]{1,40}")


def is_prose(value: object) -> bool:
    return (
        isinstance(value, str)
        and len(_WORD.findall(value, 0, 200)) >= _MIN_WORDS
        and not value.startswith(("{", "[{", "['", '["'))
        and not looks_like_time("", value)
    )


def suggests_text(name: str) -> bool:
    return bool(_TEXT_NAME.search(name)) and not NOT_THE_POST.search(name)


def _text_score(name: str, values: Sequence[Any]) -> float:
    """Prefer a name that suggests text, and then much more text. Repeated values count once."""
    if NOT_THE_POST.search(name) or not holds_for_most(is_prose, values):
        return 0
    length = sum(map(len, set(map(str, values)))) / len(values)
    return length * (10 if _TEXT_NAME.search(name) else 1)


def _id_score(name: str, values: Sequence[Any]) -> float:
    """Only without a header: a column with a name of its own may hold the ids of anything."""
    texts = list(map(str, values))
    are_ids = all(map(str.isdecimal, texts)) and len(set(texts)) == len(texts)
    return len(texts[0]) if is_unnamed(name) and are_ids and len(texts[0]) > 5 else 0


def _author_score(name: str, values: Sequence[Any]) -> float:
    """Handles vary more than labels or languages do."""
    handles = {text for text in map(str, values) if _HANDLE.fullmatch(text)}
    is_varied = len(handles) > max(3, len(values) / 2)
    return len(handles) if is_unnamed(name) and is_varied else 0


ROLES = {
    "time": time_role(
        """created_at tweet_created_at created_utc timestamp timestamp_utc timestamp_ms datetime
        published_at published pub_date publish_date posted_at created created_time time date ts
        date_created created_date tweet_date tweet_time tweet_posted_time post_date date_posted
        posted utc_date datum fecha creation_time create_time date_published taken_at"""
    ),
    "text": Role(
        """full_text text tweet_text post_text raw_content tweet content body message post
        headline title comment caption description summary texte texto testo tekst text_original
        text_display content_text content_html desc""",
        _text_score,
        margin=1.5,
    ),
    "id": Role(
        "id_str id tweet_id post_id status_id message_id comment_id uri guid",
        _id_score,
        is_optional=True,
    ),
    "author": Role(
        """author screen_name user_screen_name username author_username handle author_handle
        user account from_user author_id user_id author_name autor auteur autore twitter_handle
        twitter_username twitter_user author_screen_name tweet_author posted_by sender_name sender
        by from creator actor influencer author_display_name post_owner_username owner_username
        account_name account_handle""",
        _author_score,
        is_optional=True,
    ),
    "link": Role("link url permalink tweet_url"),
    "language": Role("language lang"),
    "feed": Role("feed"),
    "repost_of": Role("repost_of retweeted_id retweeted_status_id referenced_tweets.retweeted.id"),
    "label": Role(""),
}
USUAL = ColumnFinder(ROLES)
