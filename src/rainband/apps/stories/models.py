"""The index and the judge as a flow runs them."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import msgspec
from msgspec.structs import replace

from rainband.apps.stories.format_1 import upgraded
from rainband.apps.stories.indexing.index import Index, Searched
from rainband.apps.stories.indexing.search import Neighbours
from rainband.apps.stories.indexing.window import Admitted, Arrivals, Withdrawal
from rainband.apps.stories.judging.corroboration import Corroborator
from rainband.apps.stories.judging.judge import Judge
from rainband.apps.stories.options import Options
from rainband.apps.stories.ranking.alerts import Raised
from rainband.apps.stories.ranking.matching import is_selected
from rainband.apps.stories.results import Alert, News, Summary
from rainband.apps.stories.settings import Settings
from rainband.apps.stories.showing.board import Board
from rainband.apps.stories.showing.cards import Question
from rainband.apps.stories.support.kernels import Ragged
from rainband.apps.stories.words.scribe import Noted, Wording
from rainband.connectors.feeds.edit import Edit
from rainband.connectors.posts.page import Page
from rainband.connectors.posts.post import Post, as_seconds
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
    def __init__(self, options: Options, threads: int) -> None:
        self._threads = threads
        self._options, self._judge = options, Judge(options.settings, is_live=options.is_live)
        self._ranker = self._judge.events.ranker
        self._corroborator = Corroborator(self._ranker, self._judge.tokenizer)
        self._board = Board(self._judge, options)
        self._alerts: deque[Alert] = deque(maxlen=KEPT_ALERTS)
        self._alert_count = 0

    def apply(self, record: Searched | list[Edit]) -> News:
        (news,) = self.apply_each([record])
        return news

    def apply_each(self, records: Sequence[Searched | list[Edit]]) -> Iterator[News]:
        for are_edits, run in groupby(records, lambda record: isinstance(record, list)):
            some: list[Any] = list(run)
            if are_edits:
                yield from (News(corroborated=self._corroborator.add_edits(e)) for e in some)
                continue
            judged = self._judge.judge(some, self._threads)
            for page, (verdicts, raised) in zip(some, judged, strict=True):
                self._board.add(page, verdicts)
                self.erasures += len(page.admitted.withdrawals)
                yield self._keep(raised)._replace(verdicts=verdicts)

    def digest(self, record: Searched | list[Edit]) -> Any:
        if isinstance(record, list):
            return msgspec.msgpack.encode(record)
        page, admitted, vectors, found = record
        batch = admitted._asdict() | {"withdrawals": list(map(tuple, admitted.withdrawals))}
        # A later run may have another, and must still arrive at the same state.
        batch["sensitivity"] = self._options.settings.sensitivity
        return page.packed, batch, tuple(vectors), tuple(found.result().findings.neighbours)

    def absorb(self, digest: Any) -> None:
        if isinstance(digest, bytes):
            self.apply(msgspec.msgpack.decode(digest, type=list[Edit]))
            return
        page, batch, vectors, neighbours = digest
        withdrawals = [Withdrawal(*each) for each in batch["withdrawals"]]
        sensitivity = batch.pop("sensitivity", 1.0)
        admitted = Admitted(**batch | {"withdrawals": withdrawals})
        searched = Page(page), admitted, Ragged(*vectors), Neighbours(*neighbours)
        filed = self._judge.file(*searched, sensitivity)
        self.erasures += len(withdrawals)
        self._keep(filed.alerts)

    def save(self) -> Any:
        return self._judge.save() | {
            "alerts": msgspec.msgpack.encode(list(self._alerts)),
            "alert_count": self._alert_count,
            "corroborator": self._corroborator.save(),
        }

    def restore(self, saved: Any) -> None:
        saved = upgraded(saved, self._options.settings)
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
            return self._board.cards(question, self._corroborator.marks)
        verdict = judge.preview(question)
        return {
            "novelty": verdict.novelty,
            "first": verdict.first,
            "nearest": verdict.nearest,
            "story": verdict.story or None,
        }

    def conclude(self) -> Iterator[News]:
        options, ranker, marks = self._options, self._ranker, self._corroborator.marks
        selection, top = options.selection, options.top
        stories = listed = ranker.select(ranker.candidates(marks), selection, top)
        if options.lists_all:
            every_kind = dataclasses.replace(selection, kind=selection.kind or "all")
            listed = ranker.select(ranker.candidates(marks), every_kind, None)
        alerts = list(filter(self._is_in_span, self._alerts))
        note = ranker.note_on(stories, selection, top)
        summary = Summary(self._judge.posts, stories, alerts, note, selection.describe())
        yield News(summaries=[summary], listings=[listed] if options.stories else [])

    def metrics(self) -> Mapping[str, Any]:
        return {"posts": self._judge.posts, "repeated ids": self._judge.repeats}

    def _keep(self, raised: list[Raised]) -> News:
        selection, blank = self._options.selection, Post("", "")
        alerts = [
            alert
            for alert, posts in raised
            if self._is_in_span(alert) and is_selected(selection, posts, alert.key_words)
        ]
        self._alerts += (replace(each, first_post=blank, typical_post=blank) for each in alerts)
        self._alert_count += len(alerts)
        return News(alerts=alerts, corroborated=self._corroborator.add_alerts(alerts))

    def _is_in_span(self, alert: Alert) -> bool:
        return self._options.selection.spans(*as_seconds([alert.time]))
