"""The index and the judge as a flow runs them."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from rainband.apps.stories.indexing.index import Index, Searched
from rainband.apps.stories.indexing.search import Neighbours
from rainband.apps.stories.indexing.window import Admitted, Arrivals, Withdrawal
from rainband.apps.stories.judging.corroboration import Corroborator
from rainband.apps.stories.judging.judge import Judge
from rainband.apps.stories.results import Alert, Corroborated, News, Summary
from rainband.apps.stories.settings import Settings
from rainband.apps.stories.showing.board import Board
from rainband.apps.stories.showing.cards import Question
from rainband.apps.stories.support.kernels import Ragged
from rainband.apps.stories.words.scribe import Noted, Wording
from rainband.connectors.feeds.edit import Edit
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


class Judging(Model[Searched | list[Edit], News]):
    def __init__(self, settings: Settings, top: int, *, is_live: bool) -> None:
        self._judge, self._top = Judge(settings, is_live=is_live), top
        self._corroborator = Corroborator(self._judge.standings, self._judge.tokenizer)
        self._board = Board(self._judge.standings)
        self._alerts: deque[Alert] = deque(maxlen=KEPT_ALERTS)
        self._alert_count = 0

    def apply(self, record: Searched | list[Edit]) -> News:
        if isinstance(record, list):
            return News(corroborated=self._corroborator.add_edits(record))
        verdicts, alerts = self._judge.judge(record)
        self._board.add(record, verdicts)
        self.erasures += len(record.admitted.withdrawals)
        return News(verdicts, alerts, self._keep(alerts))

    def digest(self, record: Searched | list[Edit]) -> Any:
        if isinstance(record, list):
            return msgspec.msgpack.encode(record)
        page, admitted, vectors, found = record
        batch = admitted._asdict() | {"withdrawals": list(map(tuple, admitted.withdrawals))}
        return page.packed, batch, tuple(vectors), tuple(found.result().findings.neighbours)

    def absorb(self, digest: Any) -> None:
        if isinstance(digest, bytes):
            self.apply(msgspec.msgpack.decode(digest, type=list[Edit]))
            return
        page, batch, vectors, neighbours = digest
        withdrawals = [Withdrawal(*each) for each in batch["withdrawals"]]
        admitted = Admitted(**batch | {"withdrawals": withdrawals})
        filed = self._judge.file(Page(page), admitted, Ragged(*vectors), Neighbours(*neighbours))
        self.erasures += len(withdrawals)
        self._keep(filed.alerts)

    def save(self) -> Any:
        return self._judge.save() | {
            "alerts": msgspec.msgpack.encode(list(self._alerts)),
            "alert_count": self._alert_count,
            "corroborator": self._corroborator.save(),
        }

    def restore(self, saved: Any) -> None:
        self._judge.restore(saved)
        self._corroborator.restore(saved["corroborator"])
        self._alerts += msgspec.msgpack.decode(saved["alerts"], type=list[Alert])
        self._alert_count = saved["alert_count"]

    def answer(self, question: Searched | Question | None) -> object:
        """With a text's novelty, some stories, or else the latest posts."""
        judge = self._judge
        if question is None:
            return self._board.latest(
                posts=judge.posts, alerts=self._alert_count, deletions=judge.deletions
            )
        if isinstance(question, Question):
            alerted = {alert.story for alert in self._alerts}
            return self._board.cards(question, self._corroborator.marks, alerted)
        verdict = judge.preview(question)
        return {
            "novelty": verdict.novelty,
            "first": verdict.first,
            "nearest": verdict.nearest,
            "story": verdict.story or None,
        }

    def conclude(self) -> Iterator[News]:
        standings, marks = self._judge.standings, self._corroborator.marks
        stories = [
            dataclasses.replace(story, corroboration=marks.get(story.id))
            for story in map(standings.describe, standings.best(self._top, marks))
        ]
        yield News(summaries=[Summary(self._judge.posts, stories, list(self._alerts))])

    def metrics(self) -> Mapping[str, Any]:
        return {"posts": self._judge.posts, "repeated ids": self._judge.repeats}

    def _keep(self, alerts: list[Alert]) -> list[Corroborated]:
        blank = Post("", "")
        self._alerts += (replace(each, first_post=blank, typical_post=blank) for each in alerts)
        self._alert_count += len(alerts)
        return self._corroborator.add_alerts(alerts)
