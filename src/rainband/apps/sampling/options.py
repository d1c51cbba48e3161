"""What a run of `rainband sample` is asked to do."""

from typing import Any, NamedTuple

NAME = "sample"


class Options(NamedTuple):
    """They travel in the config, under `NAME`, so they hold only JSON values."""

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
    kafka_options: dict[str, Any] | None = None
    sites: int = 1
    coordinators: int = 1
    out: str | None = None
    shows: bool = False

    def shape(self) -> dict[str, Any]:
        """Those that may not change between runs on one state."""
        names = ("size", "by", "window", "time_column", "seed")
        return {name: getattr(self, name) for name in names}
