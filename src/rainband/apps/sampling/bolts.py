"""The sites and the coordinators. They keep nothing, so any task can take any tuple."""

import time
from functools import partial
from typing import Any

import msgspec

from rainband import Bolt, Function
from rainband.apps.sampling.readers import POSTS, DeletedPosts, RowBatch
from rainband.apps.sampling.run import ENDED, SampleRun, load_schemas
from rainband.apps.sampling.schemas import as_records
from rainband.core.settings import PANELS_OUTLIVE_INPUT
from rainband.core.streams import Tuple
from rainband.core.topology import INPUT_ENDED_METRIC
from rainband.flow.sampling import views
from rainband.flow.sampling.memory import SampleCandidate
from rainband.flow.sampling.rounds import hashes_of

CANDIDATES = "candidates"
"""A site's metric: the rows that it has sent."""


class SamplingBolt(Bolt):
    exit_on_exception = True  # A block in the dead letters would bias the sample.

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._run = SampleRun.of(storm_conf)
        self._memory = self._run.open_memory()
        self._sampler = self._run.sampler(self._memory)

    def close(self) -> None:
        self._memory.close()


class SiteBolt(SamplingBolt):
    """Sends on only the rows that reach the round, which it reads from the memory."""

    outputs = ["candidates"]

    def process(self, tup: Tuple) -> None:
        block: RowBatch = tup.values[0]
        hashes = hashes_of(self._sampler.seed, block.source, block.positions)
        if not (passing := self._sampler.screen(hashes, block.groups, block.times)):
            return
        contents, ranks = block.rows.take([each[0] for each in passing]), block.ranks
        ranks = ranks or block.positions
        candidates = [
            SampleCandidate(hash_, group, time, (*block.lane, ranks[at]), (block.shape, content))
            for (at, hash_, group, time), content in zip(passing, contents, strict=True)
        ]
        self.emit([candidates])
        self.report_metric(CANDIDATES, self.metrics.get(CANDIDATES, 0) + len(candidates))


class CoordinatorBolt(SamplingBolt):
    """Adds candidates to the memory, and raises the round. It never answers a site."""

    def process(self, tup: Tuple) -> None:
        match tup.stream:
            case "withdrawals":
                self._withdraw(tup.values[0])
            case "clock":
                self._sampler.admit([], now=tup.values[0])
            case _:
                self._sampler.admit(tup.values[0])

    def _withdraw(self, withdrawal: DeletedPosts) -> None:
        hashes = hashes_of(self._sampler.seed, POSTS, withdrawal.positions).tolist()
        if withdrawal.authors:
            feeds = {each.number for each in self._run.inputs if each.kind == "feeds"}
            hashes += [
                each.hash
                for each in self._memory.candidates()
                if each.place and each.place[0] in feeds
                if msgspec.json.decode(each.row[1])["author"] in withdrawal.authors
            ]
        self._memory.withdraw(hashes)


SOURCES = "sources"
_POLL_SECS, _UNBOUNDED_POLL_SECS = 0.01, 1


class QuerySpout(Function):
    """It is done when the sources are, so that a finite job ends."""

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._run = SampleRun.of(storm_conf)
        self._memory, self._looked_at = self._run.open_memory(), 0.0
        self._look_secs = _UNBOUNDED_POLL_SECS if self._run.is_endless else _POLL_SECS
        self._sources = len(self.tasks_of(SOURCES))

    def next_tuple(self) -> None:
        super().next_tuple()
        if time.monotonic() > self._looked_at + self._look_secs:
            self._looked_at = time.monotonic()
            if list(self._memory.get_metadata(ENDED).values()).count(self._run.id) == self._sources:
                self.report_metric(INPUT_ENDED_METRIC, True)
                if not self.storm_conf.get(PANELS_OUTLIVE_INPUT):
                    self.done()

    def close(self) -> None:
        self._memory.close()


class QueryBolt(SamplingBolt):
    """A call's arguments name a group, or none for all of them."""

    exit_on_exception = False

    def process(self, tup: Tuple) -> None:
        group, request = tup.values
        samples = self._sampler.samples([group] if group else None)
        records_of = partial(as_records, shapes=load_schemas(self._memory))
        if tup.component.endswith(".panel.estimate"):
            self.reply(request, views.estimate(samples))
        elif tup.component.endswith(".panel.rows"):
            self.reply(request, views.table(samples, records_of))
        else:
            self.reply(request, views.answer(samples, records_of))
