"""Postgres's advisory locks, by name."""

from hashlib import blake2b

from rainband.connectors.postgres.connection import Session


def lock(session: Session, name: str) -> None:
    """Wait for an advisory lock, which lasts until the transaction ends."""
    session.execute(f"SELECT pg_advisory_xact_lock({lock_number(name)}::bigint)")


def lock_number(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest()) >> 1
