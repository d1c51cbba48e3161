"""What one run of `rainband sample` is asked to do."""

from typing import Any

import msgspec

NAME = "sample"


class SampleOptions(msgspec.Struct, kw_only=True):
    """They travel in the config, as part of a `Run`."""

    inputs: list[str]
    size: int
    by: str | None = None
    window: str | None = None
    time_column: str | None = None
    day_first: bool | None = None
    seed: int | None = None
    format: str | None = None
    encoding: str = "utf-8"
    follow: bool = False
    kafka_options: dict[str, Any] = {}
    sites: int = 1
    coordinators: int = 1
    shows: bool = False
    out: str | None = None

    @property
    def shape(self) -> dict[str, Any]:
        """The options that a state depends on."""
        names = ("size", "by", "window", "time_column", "seed")
        return {name: getattr(self, name) for name in names}
