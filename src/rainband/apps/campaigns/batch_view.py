"""The batch view: recomputes the campaign scores from an archive with DuckDB, to check a flow.

No counting code is shared with the flow. SQL parses ordinary JSON objects, and only other
messages go through the flow's parser. Paths and field names reach the queries as parameters.
"""

from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any, NamedTuple

import msgspec

from rainband.apps.campaigns.columns import Columns
from rainband.apps.campaigns.parser import CLICK_SPELLINGS, fields_of, fields_of_message
from rainband.apps.campaigns.results import Score
from rainband.connectors.archive.folder import Archive, check_since, wrap_archive_errors
from rainband.core.errors import RainbandError, UsageError
from rainband.core.extras import requires_extra
from rainband.fs import PathOrUrl
from rainband.fs.temporary import temporary_folder

_SCALAR_TYPES = ("VARCHAR", "BIGINT", "UBIGINT", "BOOLEAN", "NULL")

_SET_UP = r"""
CREATE TABLE tallies (campaign TEXT, cookie TEXT, product TEXT, click BOOLEAN, impressions BIGINT);
CREATE MACRO count_names(text) AS len(regexp_extract_all(text, '"\s*:'));
CREATE MACRO field(fields, number) AS
    regexp_replace(coalesce(fields[number], ''), '^[\s\v\x85\pZ]+|[\s\v\x85\pZ]+$', '', 'g');
"""

# A message's shape is its JSON structure. It is NULL wherever DuckDB might disagree with the
# flow's parser: DuckDB accepts trailing commas, NaN and any nesting depth, and takes the first of
# two fields with the same name.
_LOAD = r"""
CREATE OR REPLACE TABLE messages AS
SELECT value, if(count_names(value) = count_names(shape), shape, NULL) AS shape FROM (
    SELECT value, CASE
        WHEN strlen(value) > 2000 THEN NULL
        WHEN regexp_matches(value, '(?i),\s*[}}\]]|[:,\[]\s*-?(nan|inf)') THEN NULL
        ELSE try(json_structure(value))::TEXT
    END AS shape
    FROM read_parquet($file) WHERE value IS NOT NULL AND {is_good}
)
"""

_COUNT = """
INSERT INTO tallies
WITH shapes AS (SELECT unnest($shapes::TEXT[]) AS shape, unnest($paths::TEXT[][]) AS paths),
parsed AS (
    SELECT [value ->> paths[1], value ->> paths[2], value ->> paths[3], value ->> paths[4]] AS f
    FROM messages JOIN shapes USING (shape)
    UNION ALL
    SELECT parse(value) FROM messages ANTI JOIN shapes USING (shape)
),
impressions AS (
    SELECT field(f, 1) AS cookie, field(f, 2) AS campaign, field(f, 3) AS product,
        map($spellings, $meanings)[lower(field(f, 4))] AS click
    FROM parsed
)
SELECT campaign, if(click, cookie, NULL), if(click, product, NULL), click, count(*)
FROM impressions WHERE campaign <> '' AND click IS NOT NULL AND (
{where}
) GROUP BY ALL
"""

_SCORES = """
SELECT campaign, count(DISTINCT (cookie, product)) FILTER (click) AS clicks,
    sum(impressions) AS shown, clicks / shown
FROM tallies GROUP BY campaign ORDER BY campaign
"""


class Difference(NamedTuple):
    campaign: str
    batch: Score | None
    live: Score | None


def score_archive(
    path: PathOrUrl,
    *,
    columns: Columns | None = None,
    where: str = "true",
    since: date | None = None,
) -> list[Score]:
    """Return the scores of everything in an archive, sorted by campaign.

    Args:
        path: An archive of impressions or of Kafka messages, on this machine or on HDFS.
        columns: The field names in the archive. Records from `read_impressions` already have the
            standard names, and need no `columns`.
        where: An SQL condition on `cookie`, `campaign`, `product` and `click`, to match a filter in
            the flow. It is executed as code, so never build it from untrusted input.
        since: Skip rows that were archived before this day, in UTC.
    """
    check_since(since)
    with requires_extra("duckdb"):
        import duckdb

    archive, columns = Archive(path), replace(columns or Columns(), is_timed=False)
    with temporary_folder() as folder:
        config: dict[str, Any] = {
            "temp_directory": str(folder),
            "autoinstall_known_extensions": False,
        }
        with closing(duckdb.connect(config=config)) as database, wrap_archive_errors(archive):
            database.execute(_SET_UP)
            database.create_function("parse", partial(_parse, columns), ["TEXT"], "TEXT[]")
            first, head = archive.first_row(since), archive.head()
            load = _LOAD.format(is_good="true" if head.has_messages else "error IS NULL")
            for rows in archive.ranges(first, head):
                # Copy the rows: DuckDB cannot read HDFS or the journal, and expands * in paths.
                (file := folder / f"{rows.first}.parquet").write_bytes(rows.parquet)
                try:
                    database.execute(load, {"file": str(file)})
                except duckdb.Error:
                    raise RainbandError(
                        f"{rows.where} is damaged: restore it from a backup."
                    ) from None
                file.unlink()
                try:
                    database.execute(_COUNT.format(where=where), _parameters(database, columns))
                except (duckdb.ProgrammingError, duckdb.DataError) as error:
                    problem = str(error).partition("\n")[0]
                    raise UsageError(f"where= is not a valid SQL condition ({problem}).") from None
            scores = [Score(*row) for row in database.execute(_SCORES).fetchall()]
    if head.total > first and not scores:
        raise UsageError(f"{archive} has no impressions that match: check columns= and where=.")
    return scores


def compare_scores(batch: Iterable[Score], live: Iterable[Score]) -> list[Difference]:
    """Return the campaigns on which two tables disagree, using each campaign's last row."""
    in_batch, in_live = ({score.campaign: score for score in table} for table in (batch, live))
    return [
        Difference(campaign, in_batch.get(campaign), in_live.get(campaign))
        for campaign in sorted(in_batch.keys() | in_live.keys())
        if in_batch.get(campaign) != in_live.get(campaign)
    ]


def _parameters(database: Any, columns: Columns) -> dict[str, Any]:
    """Return the parameters of `_COUNT`: each shape's JSON pointers, and the click spellings."""
    shapes = database.execute("SELECT DISTINCT shape FROM messages WHERE shape LIKE '{%'")
    paths = {}
    for (shape,) in shapes.fetchall():
        with suppress(UsageError, RecursionError):
            pointers = fields_of(_pointers(msgspec.json.decode(shape), ""), columns, "A message")
            if all(pointer.startswith("/") for pointer in pointers):
                paths[shape] = pointers
    return {
        "shapes": list(paths),
        "paths": list(paths.values()),
        "spellings": list(CLICK_SPELLINGS),
        "meanings": list(CLICK_SPELLINGS.values()),
    }


def _pointers(shape: Any, path: str) -> Any:
    """Return the shape with each scalar replaced by its JSON pointer."""
    if not isinstance(shape, dict):
        return path if shape in _SCALAR_TYPES else None
    return {
        name: _pointers(child, f"{path}/{name.replace('~', '~0').replace('/', '~1')}")
        for name, child in shape.items()
    }


def _parse(columns: Columns, value: str) -> list[str]:
    try:
        return fields_of_message(columns, value.encode())
    except (UsageError, ValueError, RecursionError, msgspec.DecodeError):
        return []
