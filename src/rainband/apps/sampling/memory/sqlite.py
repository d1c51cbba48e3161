"""The shared memory in SQLite, for the processes of one machine. Each operation is atomic."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rainband.apps.sampling.memory.base import (
    SharedMemory,
    pack,
    pack_candidate,
    pack_metadata,
    unpack_candidate,
    unpack_metadata,
    unpack_round,
)
from rainband.flow.sampling.candidates import Candidates, SampleCandidate
from rainband.flow.sampling.memory import KeyedMemory, RoundChange
from rainband.flow.sampling.rounds import Round
from rainband.flow.times import NEVER
from rainband.state.sqlite import Database

FILE_NAME = "sample.db"
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS candidates (hash INTEGER PRIMARY KEY, grouped, time, content);
CREATE INDEX IF NOT EXISTS by_group ON candidates (grouped, time);
CREATE TABLE IF NOT EXISTS groups (name PRIMARY KEY, round, held) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS notes (subject, name, value, PRIMARY KEY (subject, name));
CREATE TABLE IF NOT EXISTS clock AS SELECT {NEVER} AS latest;
CREATE TRIGGER IF NOT EXISTS count_in AFTER INSERT ON candidates BEGIN
    INSERT INTO groups VALUES (new.grouped, x'{pack(()).hex()}', 1)
        ON CONFLICT (name) DO UPDATE SET held = held + 1;
END;
CREATE TRIGGER IF NOT EXISTS count_out AFTER DELETE ON candidates BEGIN
    UPDATE groups SET held = held - 1 WHERE name = old.grouped;
END;
"""


class SqliteMemory(KeyedMemory, SharedMemory):
    def __init__(self, folder: Path, *, durable: bool = True) -> None:
        self._database = Database(folder / FILE_NAME, "FULL" if durable else "OFF")
        self._database.prepare(_SCHEMA)

    def stored_rounds(self, groups: Sequence[Any]) -> list[Round]:
        found = self._select_per_group(groups, "SELECT round FROM groups WHERE name = ?")
        return [unpack_round(rows[0][0]) if rows else () for rows in found]

    def latest(self) -> int:
        return int(self._database.select("SELECT latest FROM clock")[0][0])

    def add(self, candidates: Sequence[SampleCandidate], latest: int) -> dict[Any, int]:
        rows = sorted(
            (row.hash, pack(row.group), row.time, pack_candidate(row)) for row in candidates
        )
        query = "SELECT max(held) FROM groups WHERE name = ?"
        with self._database.transaction() as changes:
            changes.executemany("INSERT OR IGNORE INTO candidates VALUES (?, ?, ?, ?)", rows)
            changes.execute("UPDATE clock SET latest = ? WHERE latest < ?", (latest, latest))
            return {
                group: changes.execute(query, [pack(group)]).fetchall()[0][0] or 0
                for group in {row.group for row in candidates}
            }

    def stamps(self, groups: Sequence[Any]) -> list[list[tuple[int, int]]]:
        return self._select_per_group(groups, "SELECT hash, time FROM candidates WHERE grouped = ?")

    def advance(self, advances: Sequence[RoundChange]) -> None:
        swap = "UPDATE groups SET round = ? WHERE name = ? AND round = ?"
        with self._database.transaction() as changes:
            for group, old, new, dropped in advances:
                if changes.execute(swap, (pack(new), pack(group), pack(old))).rowcount:
                    changes.executemany("DELETE FROM candidates WHERE hash = ?", zip(dropped))

    def expire(self, time: int) -> None:
        with self._database.transaction() as changes:
            changes.execute("DELETE FROM candidates WHERE time <= ?", [time])
            changes.execute("DELETE FROM groups WHERE held = 0")

    def candidates(self, groups: Sequence[Any] | None = None) -> Candidates:
        if groups is None:
            found = [self._database.select("SELECT * FROM candidates")]
        else:
            found = self._select_per_group(groups, "SELECT * FROM candidates WHERE grouped = ?")
        return Candidates.of(unpack_candidate(*row) for rows in found for row in rows)

    def withdraw(self, hashes: Sequence[int]) -> None:
        query = "UPDATE candidates SET content = x'' WHERE hash = ?"
        with self._database.transaction() as changes:
            has_erased = changes.executemany(query, zip(hashes)).rowcount > 0
        if has_erased:
            self._database.scrub()

    def put_metadata(self, section: str, values: Mapping[str, Any]) -> None:
        rows = [(section, name, pack_metadata(name, value)) for name, value in values.items()]
        with self._database.transaction() as changes:
            changes.executemany("INSERT OR REPLACE INTO notes VALUES (?, ?, ?)", rows)

    def get_metadata(self, section: str) -> dict[str, Any]:
        rows = self._database.select("SELECT name, value FROM notes WHERE subject = ?", section)
        return {name: unpack_metadata(name, value) for name, value in rows}

    def close(self) -> None:
        self._database.close()

    def _select_per_group(self, groups: Sequence[Any], query: str) -> list[list[Any]]:
        with self._database.transaction("DEFERRED") as database:
            return [database.execute(query, [pack(group)]).fetchall() for group in groups]
