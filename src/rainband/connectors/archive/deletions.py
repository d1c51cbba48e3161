"""Matches deletions with the posts in archive rows, which hold records or Kafka messages.

A deletion names either a post, whose reposts go with it, or an author. An author may return, so
that kind spares a post that is both in a later row and known to have been written after it.
"""

from importlib import import_module
from typing import Any

from rainband.connectors.archive import messages, records

RAW_POSTS_MODULE = "rainband.connectors.archive.raw_posts"
"""An import statement would make every job that uses a connector upload Polars to Storm."""


def deletions_in(df: Any) -> Any:
    """Return `number`, `post_id` and `author`, and for the deletion of an author its `secs`."""
    pl = import_module("polars")
    found = import_module(RAW_POSTS_MODULE).possible_deletions(df) if _has_messages(df) else df
    found = found.filter("is_deletion")
    of_authors = _with_secs(found.drop_nulls("author")).select("number", "secs")
    archived = df.select("number", archived_secs=pl.col("archived_at").dt.epoch("ms") / 1000)
    times = of_authors.join(archived, "number").select(
        "number", pl.coalesce("secs", "archived_secs")
    )
    return found.select("number", "post_id", "author").join(times, "number", how="left")


def without_deleted(df: Any, deletions: list[Any]) -> Any:
    """Blank the posts that these deletions name. Return `df` itself if there are none."""
    if not any(map(len, deletions)):
        return df
    pl = import_module("polars")
    posts, deleters = df, pl.concat(deletions)
    ids, authors = deleters["post_id"].drop_nulls(), deleters.drop_nulls("author")
    if _has_messages(df):
        names = pl.concat([ids, authors["author"]])
        posts = import_module(RAW_POSTS_MODULE).possible_posts(df, names)
    latest = authors.group_by("author").agg(
        deleted_at=pl.col("number").max(), deleted_secs=pl.col("secs").max()
    )
    posts = posts.filter(~pl.col("is_deletion")).join(latest, "author", how="left")
    is_deleted = (
        pl.col("post_id").is_in(ids.implode())
        | pl.col("repost_of").is_in(ids.implode())
        | (pl.col("number") < pl.col("deleted_at"))
    )
    later = _with_secs(posts.filter(pl.col("number") > pl.col("deleted_at")))
    delayed = later.filter(pl.col("secs").is_null() | (pl.col("secs") <= pl.col("deleted_secs")))
    deleted = pl.concat([posts.filter(is_deleted)["number"], delayed["number"]])
    if deleted.is_empty():
        return df
    layout = messages if _has_messages(df) else records
    return layout.blanked(df, pl.col("number").is_in(deleted.implode()))


def _with_secs(posts: Any) -> Any:
    """Add each event's own Unix time. Parsed messages have it, but records must be decoded."""
    return posts if "secs" in posts.columns else posts.with_columns(secs=records.secs_in(posts))


def _has_messages(df: Any) -> bool:
    return "offset" in df.columns
