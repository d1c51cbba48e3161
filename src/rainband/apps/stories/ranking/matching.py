"""Applies the words and accounts that a user watches or mutes."""

from collections.abc import Sequence

from rainband.apps.stories.events.templates import source_of
from rainband.apps.stories.selection import Selection
from rainband.apps.stories.words.characters import searchable
from rainband.connectors.posts.post import Post

WORD_SHARE = 0.25
"""A story is about a word or phrase if so many of its posts have it, or it is a key word."""
MUTED_ACCOUNT_SHARE = 0.5
"""One post by a muted account must not hide everybody else's news."""


def is_selected(selection: Selection, posts: Sequence[Post], key_words: Sequence[str]) -> bool:
    if not (selection.watch or selection.mute):
        return True
    texts, title = [searchable(post.text) for post in posts], list(map(searchable, key_words))
    accounts = [{_account(post.author or ""), _account(source_of(post))} for post in posts]

    def matches(name: str, account_share: float) -> bool:
        written = sum(_account(name) in each for each in accounts)
        if written >= max(account_share * len(posts), 1):
            return True
        if name.startswith("@") or (words := searchable(name)).isspace():
            return False
        return words in title or sum(words in text for text in texts) >= WORD_SHARE * len(posts)

    is_watched = not selection.watch or any(matches(name, 0) for name in selection.watch)
    return is_watched and not any(matches(name, MUTED_ACCOUNT_SHARE) for name in selection.mute)


def _account(name: str) -> str:
    return name.removeprefix("@").casefold()
