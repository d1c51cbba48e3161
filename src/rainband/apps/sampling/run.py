"""What every task knows of the run that it belongs to."""

from collections.abc import Mapping
from typing import Any

import msgspec

from rainband.apps.sampling.inputs import Input
from rainband.apps.sampling.memory import SharedMemory, open_memory
from rainband.apps.sampling.options import NAME, Options
from rainband.apps.sampling.shapes import Shape, Shapes
from rainband.flow.sampling.sampler import Sampler, fewest_kept

SHAPES, POSITIONS, ENDED = "shapes", "positions", "ended"
"""Subjects of the notes that spouts leave in the memory."""


class Run(msgspec.Struct):
    id: str
    state: str
    is_lasting: bool
    options: Options
    """With the seed that the state has."""
    inputs: list[Input]

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Run":
        return msgspec.convert(config[NAME], cls)

    @property
    def is_live(self) -> bool:
        """Whether its input may never end."""
        return self.is_endless or any(each.kind == "pipe" for each in self.inputs)

    @property
    def is_endless(self) -> bool:
        return self.options.follow or any(each.kind == "feeds" for each in self.inputs)

    def as_config(self) -> dict[str, Any]:
        return {NAME: msgspec.to_builtins(self)}

    def open_memory(self) -> SharedMemory:
        return open_memory(self.state, NAME, waits_for_disk=self.is_lasting)

    def sampler(self, memory: SharedMemory) -> Sampler:
        options, fewest = self.options, fewest_kept(is_grouped=self.options.by is not None)
        return Sampler(
            options.size, window=options.window, seed=options.seed, memory=memory, fewest=fewest
        )


def shapes_in(memory: SharedMemory) -> Shapes:
    return {int(key): Shape(*fields) for key, fields in memory.notes(SHAPES).items()}
