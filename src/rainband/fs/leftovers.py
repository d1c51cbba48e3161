"""The hidden files and staged rows that a run without a state leaves, if it is killed."""

import glob
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from rainband.fs import Location, glob_stats, is_url, parse_location
from rainband.fs.temporary import adding_leftover, remove_abandoned, remove_local, temporary_folder


def folder_of_run(
    path: Path, outputs: Iterable[Location], hidden: str
) -> AbstractContextManager[Path]:
    """Return a `temporary_folder` whose leftovers are the files with names that match `hidden`.

    Leftovers at a URL wait for a run that writes to the same bucket or NameNode, since any other
    may lack the credentials, and must not wait for that store.
    """
    patterns = [
        f"{folder}/{hidden}"
        for output in (each.resolve() for each in outputs)
        for folder in (glob.escape(str(output.parent)), f"{glob.escape(str(output))}/**")
    ]
    stores = {_store_of(pattern) for pattern in patterns if is_url(pattern)}

    def remove(pattern: str) -> bool:
        if not (is_url(pattern) and _store_of(pattern) in stores):
            return remove_local(pattern)
        for name in glob_stats(pattern):
            parse_location(name).unlink(missing_ok=True)
        return True

    return temporary_folder(path, patterns, remove)


def staging_rows(
    table: str, writing_id: str, remove: Callable[[str], bool]
) -> AbstractContextManager[None]:
    """Remove the rows that killed runs staged for a table, and leave this run's to the next.

    Only a run without a state has a `folder_of_run`, so rows that can be resumed are never removed.

    Args:
        table: Describes the table, with no secret.
        remove: Removes the rows of a `Writing.id`, or returns False if they are somewhere else.
    """
    prefix = f"rows for {table!r} from "
    remove_abandoned(lambda each: each.startswith(prefix) and remove(each.removeprefix(prefix)))
    # The folder's name begins with the id of the temporary state, as does the `Writing.id`.
    return adding_leftover(writing_id.partition("-")[0], prefix + writing_id)


def _store_of(url: str) -> tuple[str, ...]:
    return tuple(url.split("/")[:3])
