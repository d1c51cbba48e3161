"""The index and the judge as a flow runs them."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from rainband.apps.stories.index import Index, Searched
from rainband.apps.stories.judge import Judge
from rainband.apps.stories.kernels import Ragged
from rainband.apps.stories.results import Alert, News, Summary
from rainband.apps.stories.scribe import Noted, Wording
from rainband.apps.stories.search import Neighbours
from rainband.apps.stories.settings import Settings
from rainband.apps.stories.window import Admitted, Arrivals, Withdrawal
from rainband.connectors.posts.page import Page
from rainband.connectors.posts.post import Post
from rainband.flow import Model

KEPT_ALERTS = 1000


class Searching(Model[Noted, Searched]):
    def __init__(self, settings: Settings, threads: int) -> None:
        self._index, self._threads = Index(settings), threads

    def apply(self, record: Noted) -> Searched:
        return self._index.search(record, self._threads)

    def digest(self, record: Noted) -> Any:
        return tuple(record.arrivals), tuple(record.wording.result())

    def absorb(self, digest: Any) -> None:
        arrivals, wording = digest
        self._index.add(Arrivals(*arrivals), Wording(*wording))

    def save(self) -> Any:
        return self._index.save()

    def restore(self, saved: Any) -> None:
        self._index.restore(saved)

    def answer(self, question: Noted) -> Searched:
        return self._index.preview(question)


class Judging(Model[Searched, News]):
    def __init__(self, settings: Settings, top: int) -> None:
        self._judge, self._top = Judge(settings), top
        self._alerts: deque[Alert] = deque(maxlen=KEPT_ALERTS)

    def apply(self, record: Searched) -> News:
        verdicts, alerts = self._judge.judge(record)
        self._keep(alerts)
        return News(verdicts, alerts, [])

    def digest(self, record: Searched) -> Any:
        page, admitted, vectors, found = record
        batch = admitted._asdict() | {"withdrawals": list(map(tuple, admitted.withdrawals))}
        return page.packed, batch, tuple(vectors), tuple(found.result().findings.neighbours)

    def absorb(self, digest: Any) -> None:
        page, batch, vectors, neighbours = digest
        withdrawals = [Withdrawal(*each) for each in batch["withdrawals"]]
        admitted = Admitted(**batch | {"withdrawals": withdrawals})
        filed = self._judge.file(Page(page), admitted, Ragged(*vectors), Neighbours(*neighbours))
        self._keep(filed.alerts)

    def save(self) -> Any:
        return self._judge.save() | {"alerts": msgspec.msgpack.encode(list(self._alerts))}

    def restore(self, saved: Any) -> None:
        self._judge.restore(saved)
        self._alerts += msgspec.msgpack.decode(saved["alerts"], type=list[Alert])

    def answer(self, question: Searched) -> dict[str, Any]:
        verdict = self._judge.preview(question)
        return {
            "novelty": verdict.novelty,
            "first": verdict.first,
            "nearest": verdict.nearest,
            "story": verdict.story or None,
        }

    def conclude(self) -> Iterator[News]:
        judge = self._judge
        yield News([], [], [Summary(judge.posts, judge.top(self._top), list(self._alerts))])

    def metrics(self) -> Mapping[str, Any]:
        return {"posts": self._judge.posts, "repeated ids": self._judge.repeats}

    def _keep(self, alerts: list[Alert]) -> None:
        blank = Post("", "")
        self._alerts += (replace(each, first_post=blank, typical_post=blank) for each in alerts)
