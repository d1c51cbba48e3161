"""The settings of Kafka's clients, and the secrets among them."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from rainband.connectors.environment import FromEnvironment
from rainband.core.errors import UsageError
from rainband.core.extras import needing

T = TypeVar("T")

_SECRET_ENDINGS = ("password", "secret", "passphrase", "key.pem", "oauthbearer.config")
_DEFAULTS = {
    "client.id": "rainband",
    "log_level": 0,  # It would write a line to standard error for each try in an outage.
    "reconnect.backoff.max.ms": 1000,
}


class Settings:
    """The user's `config`, which may not have those that are `reserved` for the guarantees."""

    def __init__(
        self, brokers: str, config: Mapping[str, Any] | None, reserved: Collection[str]
    ) -> None:
        with needing("kafka"):
            import confluent_kafka  # noqa: F401

        if not brokers or "@" in brokers:
            raise UsageError("Write Kafka's brokers as HOST:PORT, with commas between several.")
        self.brokers, self.config = brokers, dict(config or {})
        if taken := sorted(self.config.keys() & {"bootstrap.servers", *reserved}):
            raise UsageError(f"Rainband sets {', '.join(taken)} itself: take that out of config.")

    def make_client(self, kind: Callable[[dict[str, Any]], T], own: Mapping[str, Any]) -> T:
        from confluent_kafka import KafkaException

        config = {
            name: value.read() if isinstance(value, FromEnvironment) else value
            for name, value in self.config.items()
        }
        try:
            return kind({**_DEFAULTS, **own, **config, "bootstrap.servers": self.brokers})
        except KafkaException as error:
            problem = self.quote(error.args[0])
        raise UsageError(f"Kafka's client does not accept its config: {problem}.")

    def quote(self, error: Any) -> str:
        """The text of a `KafkaError`, less any secret."""
        text: str = error.str()
        for name, value in self.config.items():
            if isinstance(value, FromEnvironment):
                value = value.read()
            elif not name.endswith(_SECRET_ENDINGS):
                continue
            text = text.replace(str(value), "***") if value else text
        return text.rstrip(". ")

    def check_for_cluster(self) -> None:
        for name, value in self.config.items():
            if name.endswith(_SECRET_ENDINGS) and not isinstance(value, FromEnvironment):
                raise UsageError(
                    f'Kafka\'s {name} would travel to Storm: write FromEnvironment("NAME") in '
                    "its place, and set that variable for each Supervisor."
                )
