"""The operators behind `sample`."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rainband.core.errors import TopologyError, UsageError
from rainband.flow.operators.base import (
    KeyedState,
    Moment,
    Nature,
    Operator,
    Setting,
    Stateful,
    Stateless,
    Visitor,
)
from rainband.flow.operators.lookups import keys_meant
from rainband.flow.operators.rows import Rows, rank
from rainband.flow.operators.stateless import checked_key
from rainband.flow.results import Sample
from rainband.flow.sampling.hashes import hashes_of
from rainband.flow.sampling.memory import Candidate, LocalMemory
from rainband.flow.sampling.sampler import Sampler, fewest_kept
from rainband.flow.sampling.views import Samples
from rainband.flow.times import NEVER, SECOND, Time, instant_of


@dataclass
class Label(Stateless):
    """Gives (group, time, record). All tasks share this part, which runs the user's functions."""

    group_of: Callable[[Any], Any] | None
    time_of: Callable[[Any], Time] | None

    def apply(self, rows: Rows, moment: Moment) -> Rows:
        rows, labelled = self.guard.apply(self._label, rows)
        return rows.with_values(labelled)

    def _label(self, record: Any) -> tuple[Any, int | None, Any]:
        group = checked_key(self.group_of(record)) if self.group_of else None
        return group, instant_of(self.time_of(record)) if self.time_of else None, record


class _SavedMemory(LocalMemory):
    """Its candidates are checkpointed. The rounds follow from them."""

    def __init__(self, state: KeyedState, latest: int) -> None:
        super().__init__()
        self._state = state
        self.changed: set[Hashable] = set()
        super().add([Candidate(*each) for each in state.values.values()], latest)

    def add(self, candidates: Sequence[Candidate], latest: int) -> dict[Any, int]:
        for each in candidates:
            self._state.put(each.hash, tuple(each))
            self.changed.add(each.group)
        return super().add(candidates, latest)

    def _drop(self, group: Hashable, hashes: list[int]) -> None:
        for each in hashes:
            self._state.pop(each)
            self.changed.add(group)
        super()._drop(group, hashes)


@dataclass
class Sampling(Stateful):
    """A record's position is its number in the stream, which takes one task to count."""

    size: int
    window: int | None
    seed: int | None
    is_grouped: bool
    has_times: bool
    is_endless: bool = False
    gives_updates: bool = False
    is_single = True
    takes_updates = False

    @property
    def settings(self) -> dict[str, Any]:
        shape = {"size": self.size, "by": self.is_grouped, "time": self.has_times}
        return shape | {"window": self.window and self.window / SECOND}

    @property
    def is_timed(self) -> bool:
        return self.window is not None and not self.has_times

    def fit(self, setting: Setting) -> Operator:
        is_read = not all(isinstance(each, Unpack) for each in setting.readers)
        is_endless = setting.is_endless
        return replace(self, is_endless=is_endless, gives_updates=is_endless and is_read)

    def nature(self, of_input: Nature) -> Nature:
        if of_input in (Nature.FINAL, Nature.CALL):
            return of_input
        return Nature.UPDATES if self.is_endless else Nature.FINAL

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        seed, self._seen, latest = self.state.values.get("progress", (self.seed, 0, NEVER))
        if self.seed not in (None, seed):
            raise UsageError(
                f"The state's sample has the seed {seed}: leave the seed out, or use a new state."
            )
        self._memory = _SavedMemory(restore("candidates"), latest)
        self.sampler = Sampler(
            self.size,
            window=self.window and self.window / SECOND,
            seed=seed,
            memory=self._memory,
            fewest=fewest_kept(is_grouped=self.is_grouped),
        )

    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        if inputs[0] or self.is_timed:
            self._absorb(inputs[0].values, moment.time)
        changed, self._memory.changed = self._memory.changed, set()
        samples: dict[Any, Sample[Any]] = {}
        if self.gives_updates:
            samples = {group: Sample(group, [], 0) for group in changed}
            samples |= {each.group: each for each in self.sampler.samples(list(changed))}
        elif moment.is_last and not self.is_endless:
            samples = {each.group: each for each in self.sampler.samples()}
        return Rows.announced(self.number, ((rank(key), each) for key, each in samples.items()))

    def _absorb(self, values: list[Any], now: int) -> None:
        groups = times = None
        if values and (self.is_grouped or self.has_times):
            groups, times, values = map(list, zip(*values, strict=True))
        if not self.has_times:
            times = [now] * len(values) if self.window else None
        elif times and self.is_endless:  # One time far ahead must not empty the window.
            times = [min(each, now) for each in times]
        sampler, first = self.sampler, self._seen
        self._seen += len(values)
        hashes = hashes_of(sampler.seed, "0", range(first, self._seen))
        candidates = [
            Candidate(hash_, group, time, first + at, values[at])
            for at, hash_, group, time in sampler.screen(hashes, groups, times)
        ]
        sampler.admit(candidates, now if self.is_timed else NEVER)
        if values:
            self.state.put("progress", (sampler.seed, self._seen, self._memory.latest()))


class Unpack(Stateless):
    def fit(self, setting: Setting) -> Operator:
        if setting.is_endless and setting.readers:
            raise TopologyError(
                "The sample of an endless stream is never final: follow sample() with "
                "updates(), expose() or show()."
            )
        return self

    def apply(self, rows: Rows, moment: Moment) -> Rows:
        return rows.expand([each.rows for each in rows.values])


@dataclass
class View(Visitor):
    """A call's arguments name a group, or none for all of them."""

    view: Callable[[Samples], Any]
    is_broadcast = True

    def visit(self, rows: Rows, host: Stateful) -> Rows:
        assert isinstance(host, Sampling)
        asked = (keys and list(keys) for keys in map(keys_meant, rows.values))
        return Rows([self.view(host.sampler.samples(groups or None)) for groups in asked])
