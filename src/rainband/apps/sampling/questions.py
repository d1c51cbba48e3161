"""Answers `rainband call` and the dashboard, from the memory as it is at that moment."""

import time
from functools import partial
from typing import Any

from rainband import Function
from rainband.apps.sampling.bolts import SamplingBolt
from rainband.apps.sampling.run import ENDED, Run, shapes_in
from rainband.apps.sampling.shapes import as_records
from rainband.core.blueprint import INPUT_ENDED
from rainband.core.settings import PANELS_OUTLIVE_INPUT
from rainband.core.streams import Tuple
from rainband.flow.sampling import views

SOURCES = "sources"
_LOOK_SECS, _ENDLESS_LOOK_SECS = 0.01, 1


class Question(Function):
    """It is done when the sources are, so that a finite job ends."""

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._run = Run.of(storm_conf)
        self._memory, self._looked_at = self._run.open_memory(), 0.0
        self._look_secs = _ENDLESS_LOOK_SECS if self._run.is_endless else _LOOK_SECS
        self._sources = len(self.tasks_of(SOURCES))

    def next_tuple(self) -> None:
        super().next_tuple()
        if time.monotonic() > self._looked_at + self._look_secs:
            self._looked_at = time.monotonic()
            if list(self._memory.notes(ENDED).values()).count(self._run.id) == self._sources:
                self.report_metric(INPUT_ENDED, True)
                if not self.storm_conf.get(PANELS_OUTLIVE_INPUT):
                    self.done()

    def close(self) -> None:
        self._memory.close()


class Answer(SamplingBolt):
    """A call's arguments name a group, or none for all of them."""

    exit_on_exception = False

    def process(self, tup: Tuple) -> None:
        group, request = tup.values
        samples = self._sampler.samples([group] if group else None)
        records_of = partial(as_records, shapes=shapes_in(self._memory))
        if tup.component.endswith(".panel.estimate"):
            self.reply(request, views.estimate(samples))
        elif tup.component.endswith(".panel.rows"):
            self.reply(request, views.table(samples, records_of))
        else:
            self.reply(request, views.answer(samples, records_of))
