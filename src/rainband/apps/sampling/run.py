"""What every task knows of the run that it belongs to."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rainband.apps.sampling.inputs import Input
from rainband.apps.sampling.memory import SharedMemory, open_memory
from rainband.apps.sampling.options import NAME, Options
from rainband.flow.sampling.sampler import Sampler, fewest_kept

SHAPES, POSITIONS, ENDED = "shapes", "positions", "ended"
"""Subjects of the notes that spouts leave in the memory."""
_KEY = f"{NAME}.run"


class Run(NamedTuple):
    id: str
    state: str
    is_lasting: bool
    options: Options
    """With the seed that the state has."""
    inputs: list[Input]

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Run":
        id_, state, is_lasting, options, inputs = config[_KEY]
        return cls(id_, state, is_lasting, Options(*options), [Input(*each) for each in inputs])

    @property
    def is_live(self) -> bool:
        """Whether its input may never end."""
        return self.is_endless or any(each.kind == "pipe" for each in self.inputs)

    @property
    def is_endless(self) -> bool:
        return self.options.follow or any(each.kind == "feeds" for each in self.inputs)

    def as_config(self) -> dict[str, Any]:
        return {_KEY: self}

    def open_memory(self) -> SharedMemory:
        return open_memory(self.state, NAME, waits_for_disk=self.is_lasting)

    def sampler(self, memory: SharedMemory) -> Sampler:
        options, fewest = self.options, fewest_kept(is_grouped=self.options.by is not None)
        return Sampler(
            options.size, window=options.window, seed=options.seed, memory=memory, fewest=fewest
        )
