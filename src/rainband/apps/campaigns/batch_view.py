"""The campaign table, computed again from an archive by DuckDB, to check the live one against.

It shares no counting with the flow. SQL reads the usual JSON objects, and only other messages go
through the flow's parser. Paths and the names of fields reach the queries as parameters.
"""

import tempfile
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from rainband.apps.campaigns.columns import Columns
from rainband.apps.campaigns.parser import CLICK_SPELLINGS, fields_of, fields_of_message
from rainband.apps.campaigns.results import Score
from rainband.connectors.archive.folder import Archive, check_since, wrap_archive_errors
from rainband.core.errors import RainbandError, UsageError
from rainband.core.extras import requires_extra
from rainband.fs import PathOrUrl

_SIMPLE_TYPES = ("VARCHAR", "BIGINT", "UBIGINT", "BOOLEAN", "NULL")

_SET_UP = r"""
CREATE TABLE tallies (campaign TEXT, cookie TEXT, product TEXT, click BOOLEAN, impressions BIGINT);
CREATE MACRO count_names(text) AS len(regexp_extract_all(text, '"\s*:'));
CREATE MACRO field(fields, number) AS
    regexp_replace(coalesce(fields[number], ''), '^[\s\v\x85\pZ]+|[\s\v\x85\pZ]+$', '', 'g');
"""

# A message has no shape if DuckDB might not read it as the flow does: it takes trailing commas and
# NaN for JSON, has no limit on nesting, and of two fields with one name takes the first.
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

_TALLY = """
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
    """The scores of all that an archive has now, in order of campaign.

    Args:
        path: An archive of impressions, or of Kafka's messages, on this machine or on HDFS.
        columns: The names of the fields in the archive. `read_impressions` has already given its
            records the usual ones, so those need none.
        where: A condition in SQL on `cookie`, `campaign`, `product` and `click`, to match a filter
            in the flow. It is code, so never build it from anyone's input.
        since: Leave out what was archived before this day, in UTC.
    """
    check_since(since)
    with requires_extra("duckdb"):
        import duckdb

    archive, columns = Archive(path), replace(columns or Columns(), is_timed=False)
    with tempfile.TemporaryDirectory() as folder:
        config: dict[str, Any] = {"temp_directory": folder, "autoinstall_known_extensions": False}
        with closing(duckdb.connect(config=config)) as database, wrap_archive_errors(archive):
            database.execute(_SET_UP)
            database.create_function("parse", partial(_parse, columns), ["TEXT"], "TEXT[]")
            first, head = archive.first_row(since), archive.head()
            load = _LOAD.format(is_good="true" if head.has_messages else "error IS NULL")
            for run in archive.runs(first, head):
                # A copy, since DuckDB cannot reach HDFS or the journal, and takes * for a pattern.
                (file := Path(folder, f"{run.first}.parquet")).write_bytes(run.parquet)
                try:
                    database.execute(load, {"file": str(file)})
                except duckdb.Error:
                    raise RainbandError(f"{run.where} is damaged: restore it.") from None
                file.unlink()
                try:
                    database.execute(_TALLY.format(where=where), _parameters(database, columns))
                except (duckdb.ProgrammingError, duckdb.DataError) as error:
                    problem = str(error).partition("\n")[0]
                    raise UsageError(f"where= is no condition in SQL ({problem}).") from None
            scores = [Score(*row) for row in database.execute(_SCORES).fetchall()]
    if head.total > first and not scores:
        raise UsageError(f"{archive} has no impressions that count: check columns= and where=.")
    return scores


def compare_scores(batch: Iterable[Score], live: Iterable[Score]) -> list[Difference]:
    """The campaigns on which two tables disagree. A campaign's last row is the one that counts."""
    one, other = ({score.campaign: score for score in table} for table in (batch, live))
    return [
        Difference(campaign, one.get(campaign), other.get(campaign))
        for campaign in sorted(one.keys() | other.keys())
        if one.get(campaign) != other.get(campaign)
    ]


def _parameters(database: Any, columns: Columns) -> dict[str, Any]:
    shapes = database.execute("SELECT DISTINCT shape FROM messages WHERE shape LIKE '{%'")
    paths = {}
    for (shape,) in shapes.fetchall():
        with suppress(UsageError, RecursionError):
            found = fields_of(_pointers(msgspec.json.decode(shape), ""), columns, "A message")
            if all(each.startswith("/") for each in found):
                paths[shape] = found
    return {
        "shapes": list(paths),
        "paths": list(paths.values()),
        "spellings": list(CLICK_SPELLINGS),
        "meanings": list(CLICK_SPELLINGS.values()),
    }


def _pointers(shape: Any, path: str) -> Any:
    """The shape with a JSON pointer in place of each simple value."""
    if not isinstance(shape, dict):
        return path if shape in _SIMPLE_TYPES else None
    return {
        name: _pointers(each, f"{path}/{name.replace('~', '~0').replace('/', '~1')}")
        for name, each in shape.items()
    }


def _parse(columns: Columns, value: str) -> list[str]:
    try:
        return fields_of_message(columns, value.encode())
    except (UsageError, ValueError, RecursionError, msgspec.DecodeError):
        return []
