"""Refuses a Redis that could lose or evict a commit."""

from typing import TYPE_CHECKING, Any

from rainband.core.errors import UsageError
from rainband.state.redis_server import RedisServer

if TYPE_CHECKING:
    from redis import Redis

_NEEDED = {"appendonly": "yes", "appendfsync": "always", "no-appendfsync-on-rewrite": "no"}


def check_durability(server: RedisServer, is_assumed: bool) -> None:
    """`is_assumed` stands in only for the settings that the server will not show."""
    info: Any = server.ask(lambda client: client.info())
    if info["role"] != "master":
        raise UsageError(f"Redis at {server.place} is a replica: give the address of its primary.")

    settings = server.ask(_read_settings)
    changes = [
        f"{name} {value}" for name, value in _NEEDED.items() if settings.get(name, value) != value
    ]
    # The "volatile" policies evict only keys that expire, and the store has none.
    if info["maxmemory_policy"].startswith("allkeys"):
        changes.append("maxmemory-policy noeviction")
    if changes:
        raise UsageError(
            f"Redis at {server.place} could lose a checkpoint: set {' and '.join(changes)}."
        )
    if not is_assumed and settings.keys() != _NEEDED.keys():
        raise UsageError(
            f"Redis at {server.place} does not show whether it has appendonly yes and appendfsync "
            "always: allow CONFIG GET, or add ?durable=assumed to the URL if it loses no write."
        )


def _read_settings(client: "Redis") -> dict[str, str]:
    from redis import ResponseError

    try:
        answers: list[Any] = [client.config_get(name) for name in _NEEDED]
    except ResponseError:  # Hosted services forbid or rename CONFIG.
        return {}
    return {name: value for answer in answers for name, value in answer.items()}
