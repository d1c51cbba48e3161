"""The flow of `rainband stories`. Each worker builds it again, from the command's options."""

from collections.abc import Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import msgspec

from rainband.apps.process import tune_process
from rainband.apps.stories.options import NAME, Options
from rainband.apps.stories.reading import read_edits, read_live, read_stored
from rainband.apps.stories.results import News
from rainband.apps.stories.showing.cards import Question
from rainband.apps.stories.support.later import usual_threads
from rainband.apps.stories.writing import write_news, write_recording
from rainband.connectors.posts import Post
from rainband.connectors.posts.page import Page
from rainband.core.errors import UsageError
from rainband.flow import DataStream, Flow
from rainband.flow.graph import Graph
from rainband.flow.launch import Launchable, workers_in

if TYPE_CHECKING:
    from rainband.apps.stories.models import Judging, Searching
    from rainband.apps.stories.words.scribe import Scribe

FUNCTION = "novelty"
_POSTS_EVERY_SECS = 0.3


def make_flow(options: Options) -> Flow:
    flow, scribe = Flow(NAME, settings=options.shape), cache(partial(_scribe, options))

    stored, live = read_stored(flow, options), read_live(flow, options)
    if options.live.record:
        write_recording(live, options.live.record)
    noted = stored.merge(live).map(lambda page: scribe().note(page), name="note")
    index = noted.through(partial(_searching, options), replicated=True, name="search")
    if spec := options.live.corroborate:
        evidence = index.merge(read_edits(flow, spec))
    else:
        evidence = index
        flow.forget("edits")
    judge = evidence.through(partial(_judging, options), name="judge")
    write_news(judge, options)

    texts = flow.function(FUNCTION, outlives_input=options.serves)
    asked = texts.map(lambda text: scribe().note(_page_of(text)), name="note-call")
    asked.ask(index).ask(judge).reply(lambda answers: answers[0])
    _add_panels(flow, judge)
    return flow


def _add_panels(flow: Flow, judge: DataStream[News]) -> None:
    def as_json(answers: list[Any]) -> str:
        return msgspec.json.encode(answers[0]).decode()

    questions = flow.panel("stories", kind="stories", title="Stories", every_secs=2)
    decoded = questions.map(lambda text: msgspec.json.decode(text or "{}", type=Question))
    decoded.ask(judge).reply(as_json)
    polls = flow.panel("posts", kind="posts", title="Latest posts", every_secs=_POSTS_EVERY_SECS)
    polls.map(lambda _: None).ask(judge).reply(as_json)


class _Stories(Launchable):
    name = NAME

    def graph(self, config: Mapping[str, Any]) -> Graph:
        options = Options.of(config)
        tune_process(is_live=options.is_live)
        options.workers = workers_in(config)  # A rescale changes it.
        return make_flow(options).graph(config)


stories = _Stories()


# Only the tasks that work with these import them, since Numba and a model take a while to load.


def _scribe(options: Options) -> "Scribe":
    from rainband.apps.stories.words.scribe import Scribe

    scribe = Scribe(options.settings, _threads(options))
    if scribe.embedder and scribe.embedder.identity != options.model_digest:
        raise UsageError(f"This worker's {options.settings.sentence_model} has other files.")
    return scribe


def _searching(options: Options) -> "Searching":
    from rainband.apps.stories.models import Searching

    return Searching(options.settings, _threads(options))


def _judging(options: Options) -> "Judging":
    from rainband.apps.stories.models import Judging

    return Judging(options, _threads(options))


def _page_of(text: str) -> Page:
    if not text:
        raise UsageError(f'Give the text, as in: rainband call {FUNCTION} "some text"')
    return Page([Post("", text)])


def _threads(options: Options) -> int:
    return options.threads or usual_threads(options.workers)
