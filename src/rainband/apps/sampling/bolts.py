"""The sites and the coordinators. They keep nothing, so any task can take any tuple."""

from typing import Any

import msgspec

from rainband import Bolt
from rainband.apps.sampling.reading import POSTS, Block, Withdrawal
from rainband.apps.sampling.run import Run
from rainband.core.streams import Tuple
from rainband.flow.sampling.hashes import hashes_of
from rainband.flow.sampling.memory import Candidate

CANDIDATES = "candidates"
"""A site's metric: the rows that it has sent."""


class SamplingBolt(Bolt):
    exit_on_exception = True  # A block in the dead letters would bias the sample.

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._run = Run.of(storm_conf)
        self._memory = self._run.open_memory()
        self._sampler = self._run.sampler(self._memory)

    def close(self) -> None:
        self._memory.close()


class Site(SamplingBolt):
    """Sends on only the rows that reach the round, which it reads from the memory."""

    outputs = ["candidates"]

    def process(self, tup: Tuple) -> None:
        block: Block = tup.values[0]
        hashes = hashes_of(self._sampler.seed, block.source, block.positions)
        if not (passing := self._sampler.screen(hashes, block.groups, block.times)):
            return
        contents, ranks = block.rows.take([each[0] for each in passing]), block.ranks
        ranks = ranks or block.positions
        candidates = [
            Candidate(hash_, group, time, (*block.lane, ranks[at]), (block.shape, content))
            for (at, hash_, group, time), content in zip(passing, contents, strict=True)
        ]
        self.emit([candidates])
        self.report_metric(CANDIDATES, self.metrics.get(CANDIDATES, 0) + len(candidates))


class Coordinator(SamplingBolt):
    """Adds candidates to the memory, and raises the round. It never answers a site."""

    def process(self, tup: Tuple) -> None:
        match tup.stream:
            case "withdrawals":
                self._withdraw(tup.values[0])
            case "clock":
                self._sampler.admit([], now=tup.values[0])
            case _:
                self._sampler.admit(tup.values[0])

    def _withdraw(self, withdrawal: Withdrawal) -> None:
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
