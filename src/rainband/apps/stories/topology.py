"""The topology behind `rainband stories`: read, detect, write."""

from collections.abc import Callable
from itertools import count

from rainband import Bolt, ReliableSpout, Topology, Tuple
from rainband.apps.stories.alerts import Alert
from rainband.apps.stories.detector import StoryDetector
from rainband.apps.stories.verdict import Verdict
from rainband.connectors.posts import Event
from rainband.connectors.read_ahead import ReadAhead


class Read(ReliableSpout):
    outputs = ["batch", "events"]
    # One batch at a time, so a replay can only repeat the latest, and order always holds.
    config = {"topology.max.spout.pending": 1}

    def __init__(self, events: ReadAhead[Event]) -> None:
        self.events = events
        self.batches = count()

    def next_tuple(self) -> None:
        if events := self.events.take():
            batch = next(self.batches)
            self.emit([batch, events], tup_id=batch)
        elif self.events.ended:
            self.done()

    def close(self) -> None:
        self.events.close()


class Detect(Bolt):
    outputs = ["batch", "verdicts", "alerts"]
    exit_on_exception = True

    def __init__(self, detector: StoryDetector) -> None:
        self.detector = detector
        self.batch = -1
        self.verdicts: list[Verdict] = []

    def process(self, tup: Tuple) -> None:
        if tup.values.batch > self.batch:
            self.batch = tup.values.batch
            self.verdicts = self.detector.process(tup.values.events, check_types=False)
        self.emit([self.batch, self.verdicts, self.detector.alerts])


class Write(Bolt):
    exit_on_exception = True

    def __init__(
        self,
        write: Callable[[list[Verdict]], object],
        announce: Callable[[list[Alert]], object] | None,
    ) -> None:
        self.write = write
        self.announce = announce
        self.batch = -1

    def process(self, tup: Tuple) -> None:
        if tup.values.batch > self.batch:
            self.batch = tup.values.batch
            self.write(tup.values.verdicts)
            if self.announce and tup.values.alerts:
                self.announce(tup.values.alerts)


def stories_topology(
    events: ReadAhead[Event],
    detector: StoryDetector,
    write: Callable[[list[Verdict]], object],
    announce: Callable[[list[Alert]], object] | None = None,
) -> type[Topology]:
    """`write` gets each verdict, and `announce` each alert, once and in order despite replays."""

    class Stories(Topology):
        posts = Read.spec(args=[events])
        verdicts = Detect.spec(inputs=[posts], args=[detector])
        rows = Write.spec(inputs=[verdicts], args=[write, announce])

    return Stories
