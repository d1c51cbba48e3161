"""The record that `read_wikipedia_edits` yields."""

from datetime import datetime

import msgspec


class Edit(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """A person's edit or creation of a Wikipedia article."""

    title: str
    wiki: str
    """Such as "enwiki"."""
    editor: str
    time: datetime
    link: str
    is_new_page: bool = False
