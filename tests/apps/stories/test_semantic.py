"""The method `semantic`, with a model that the tests make."""

import shutil
import subprocess
import sys
from datetime import timedelta
from itertools import pairwise

import huggingface_hub
import pytest
from msgspec.structs import replace

from rainband import UsageError
from rainband.apps.stories import Deletion, Post, StoryDetector
from rainband.apps.stories.clustering.clusterer import Clusterer
from rainband.apps.stories.search.index import PostIndex
from rainband.apps.stories.settings import DetectorSettings
from rainband.apps.stories.text.embedder import MAX_TOKENS, Embedder
from rainband.apps.stories.text.featurizer import Featurizer
from rainband.connectors.posts.post import RecordBatch
from rainband.state import plain
from tests.apps.stories.streams import WORDS, at, chatter, eventful
from tests.apps.stories.test_snapshots import restored_copy
from tests.apps.stories.tiny_model import write_model
from tests.cli.test_stories_resumed import as_lines, as_rows

FIRE = Post("fire", "harbour warehouse fire spreads", at(-1))
BLAZE = Post("blaze", "port depot blaze grows", at(60))
EVENTS = eventful(4500)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(write_model(tmp_path_factory.mktemp("model")))


def test_a_paraphrase_with_no_word_in_common_joins_its_story(model):
    posts = [FIRE, *chatter(3000), BLAZE]
    assert StoryDetector().process(posts)[-1].first
    blaze = StoryDetector("semantic", model=model).process(posts)[-1]
    assert (blaze.nearest, blaze.story, blaze.first) == ("fire", "fire", False)


def test_a_copy_is_not_news_and_neither_is_an_empty_post(model):
    posts = [FIRE, *chatter(500), replace(FIRE, id="copy"), Post("empty", "@ana 🔥")]
    first, *_, copy, empty = StoryDetector("semantic", model=model).process(posts)
    assert (first.novelty, first.first, first.nearest) == (1, True, None)
    assert (copy.novelty, copy.nearest) == (0, "fire")
    assert (empty.novelty, empty.first, empty.nearest) == (0, False, None)


def test_posts_that_the_model_cannot_read_are_linked_by_their_words(model):
    texts = [
        "東京で大きな地震がありました",
        "今日の昼ごはんはカレー",
        "東京で地震、かなり大きな揺れ",
    ]
    posts = [Post(str(n), text) for n, text in enumerate(texts)]
    verdicts = StoryDetector("semantic", model=model).process(posts)
    assert [verdict.story for verdict in verdicts] == ["0", "1", "0"]


@pytest.mark.parametrize(
    ("settings", "between", "is_seen"),
    [
        ({"window": 2, "horizon": timedelta(minutes=61)}, Post("other", "cats"), True),
        ({"window": 1}, Post("other", "cats"), False),
        ({"horizon": timedelta(minutes=60)}, Post("other", "cats"), False),
        ({}, Deletion("fire"), False),
    ],
)
def test_the_window_the_horizon_and_deletions_hide_semantic_neighbours(
    model, settings, between, is_seen
):
    blaze = StoryDetector("semantic", model=model, **settings).process([FIRE, between, BLAZE])[-1]
    assert blaze.nearest == ("fire" if is_seen else None)


def test_deleted_posts_do_not_crowd_out_a_paraphrase(model):
    flood = [replace(BLAZE, id=str(n)) for n in range(600)]
    events = [FIRE, *flood, *(Deletion(post.id) for post in flood), BLAZE]
    assert StoryDetector("semantic", model=model).process(events)[-1].nearest == "fire"


def test_an_embedding_does_not_depend_on_the_other_texts(model):
    texts, alone = [post.text for post in chatter(300)], Embedder(model)
    together = Embedder(model, threads=3).embed(texts)
    assert together.tolist() == [alone.embed([text])[0].tolist() for text in texts]


@pytest.mark.parametrize(
    ("text", "read_as"),
    [
        ("RT @ana: #HarbourFire spreads https://example.org/fire", "harbour fire spreads"),
        ("harbour&#32;fire \ud83d", "harbour fire"),
        (" ".join(WORDS[:500]), " ".join(WORDS[:MAX_TOKENS])),
    ],
    ids=["markup", "damage", "length"],
)
def test_what_the_model_is_given(model, text, read_as):
    given, expected = Embedder(model).embed([text, read_as])
    assert expected.any()
    assert given.tolist() == expected.tolist()


@pytest.mark.parametrize("window", [50, 900, 200_000])
def test_calls_and_threads_never_change_a_result(model, window):
    whole = StoryDetector("semantic", model=model, window=window, threads=1)
    parts = StoryDetector("semantic", model=model, window=window, threads=3)
    spans = pairwise([0, *range(150), 777, 3900, None])
    verdicts = [each for begin, end in spans for each in parts.process(EVENTS[begin:end])]
    assert verdicts == whole.process(EVENTS)
    assert parts.top(30) == whole.top(30)


def test_snapshots_change_no_result_and_do_not_grow(model):
    settings, verdicts, sizes = DetectorSettings("semantic", 600, model=model), [], []
    featurizer, index, clusterer = Featurizer(settings), PostIndex(settings), Clusterer(settings)
    for begin in range(0, len(EVENTS), 421):
        index, clusterer = restored_copy(index, settings), restored_copy(clusterer, settings)
        (clustered,) = clusterer.cluster(
            [index.search(featurizer.featurize(RecordBatch(EVENTS[begin:][:421])), 1)], 1
        )
        verdicts += clustered.verdicts
        sizes.append(len(plain.dump(index.save())))
    assert verdicts == StoryDetector("semantic", model=model, window=600).process(EVENTS)
    assert max(sizes) < 1.2 * sizes[2]


def test_a_preview_is_the_next_posts_verdict_and_changes_nothing(model):
    previewed, control = (StoryDetector("semantic", model=model, window=700) for _ in range(2))
    posts = [replace(post, time=None) for post in chatter(1500)]
    for begin in range(0, len(posts), 50):
        previewed.preview(BLAZE.text)
        preview, batch = previewed.preview(posts[begin].text), posts[begin : begin + 50]
        real, *_ = verdicts = previewed.process(batch)
        assert verdicts == control.process(batch)
        own = {"id": real.id, "author": real.author, "event": real.event}
        assert replace(preview, story=preview.story or real.id, **own) == real


def test_workers_and_later_runs_change_no_row_and_another_model_is_refused(
    rainband, tmp_path, model
):
    command = "stories", "day-*", "--method=semantic", "--state=state", "--out=rows.jsonl"
    days = [[FIRE, *chatter(1500)], [Deletion("1400"), replace(BLAZE, time=at(1500))]]
    moved = shutil.copytree(model, tmp_path / "moved")
    for day, (events, folder) in enumerate(zip(days, [model, moved], strict=True)):
        (tmp_path / f"day-{day}").write_text(as_lines(events))
        rainband(*command, "--model", folder, "--workers", 2 - day, "-o", "rainband.batch.size=99")
    expected = StoryDetector("semantic", model=moved).process([*days[0], *days[1]])
    assert expected[-1].story == "fire"
    assert (tmp_path / "rows.jsonl").read_bytes() == as_rows(expected)
    write_model(moved, seed=1)
    assert "was made with --model" in rainband(*command, "--model", moved, status=2).stderr


def test_a_model_is_downloaded_only_if_it_is_not_in_the_cache(model, monkeypatch):
    cache, downloads = {}, []

    def download(repository, name, local_files_only):
        files = {"tokenizer.json": "tokenizer.json", "onnx/model_quantized.onnx": "model.onnx"}
        if repository == "some/model" and not local_files_only:
            downloads.append(name)
            cache[repository, name] = f"{model}/{files[name]}"
        if (repository, name) not in cache:
            raise huggingface_hub.errors.LocalEntryNotFoundError(name)
        return cache[repository, name]

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert {Embedder("some/model").digest for _ in range(2)} == {Embedder(model).digest}
    assert len(downloads) == 2
    with pytest.raises(UsageError, match="'some/other' is no folder"):
        Embedder("some/other")


@pytest.mark.parametrize("name", ["tokenizer.json", "model.onnx"])
def test_a_damaged_or_missing_file_is_explained(tmp_path, name):
    (write_model(tmp_path) / name).write_text("nonsense")
    with pytest.raises(UsageError, match="is not a usable sentence model"):
        StoryDetector("semantic", model=tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(UsageError, match=f"needs .*{name}"):
        StoryDetector("semantic", model=tmp_path)


@pytest.mark.parametrize(("method", "model"), [("index", "a/b"), ("semantic", ""), ("semantic", 1)])
def test_a_wrong_model_setting_is_refused(method, model):
    with pytest.raises(UsageError, match="model"):
        StoryDetector(method, model=model)


@pytest.mark.parametrize("package", ["onnxruntime", "tokenizers", "huggingface_hub"])
def test_a_missing_package_names_the_extra(monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=r"pip install 'rainband\[semantic\]'"):
        StoryDetector("semantic")


def test_other_methods_import_none_of_the_extra():
    command = [sys.executable, "-X", "importtime", "-m", "rainband", "stories", "--demo"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "numba" in imports
    assert not any(name in imports for name in ("onnxruntime", "tokenizers", "huggingface_hub"))
