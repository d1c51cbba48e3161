import json
import random
from datetime import date

import pytest

from rainband import Flow
from rainband.apps.campaigns import (
    Columns,
    Difference,
    Score,
    compare_scores,
    read_impressions,
    read_kafka_impressions,
    score_archive,
    score_campaigns,
)
from rainband.connectors import read_values, write_archive, write_list
from rainband.core.errors import UsageError
from tests.connectors.archive.support import archive
from tests.connectors.test_kafka import Topic


def live_scores(source, path, keep=bool, **options):
    flow, scores = Flow("live"), []
    impressions = flow.read(source)
    impressions.write(write_archive(path), name="archive")
    score_campaigns(impressions.filter(keep)).write(write_list(scores), name="scores")
    flow.run(dead_letters=path.with_name("dead"), **options)
    return scores


def test_it_agrees_with_the_live_view_and_shows_where_it_does_not(tmp_path):
    rng, path, state = random.Random(1), tmp_path / "it's [a] *; --", tmp_path / "state"
    for day in range(3):
        rows = (
            f"c{rng.randrange(30)} k{rng.randrange(5)} p{rng.randrange(3)} "
            f"{rng.choice(['true', 'false', 'false', 'perhaps'])}\n"
            for _ in range(300)
        )
        (tmp_path / f"{day}.txt").write_text("ann never tea false\n" + "".join(rows))
        source = read_impressions(tmp_path / "*.txt")
        live = live_scores(source, path, lambda row: row["cookie"] != "c7", state=state)
    batch = score_archive(path, where="cookie <> 'c7' -- a bot")
    assert batch == sorted(live)
    assert batch[-1] == ("never", 0, 3, 0.0)
    assert compare_scores(batch, live) == []
    assert score_archive(path, since=date(2001, 1, 1)) != score_archive(path, since=date.max) == []
    with pytest.raises(UsageError, match="give a day"):
        score_archive(path, since="2001-01-01")

    assert len(compare_scores(score_archive(path), live)) > 1
    wrong, extra = batch[0]._replace(clicks=batch[0].clicks + 1), Score("other", 0, 1, 0.0)
    assert compare_scores(batch, [wrong, *batch[1:-1], extra]) == [
        Difference("k0", batch[0], wrong),
        Difference("never", batch[-1], None),
        Difference("other", None, extra),
    ]


def test_the_names_of_fields_are_only_text(tmp_path):
    name = "x'); DROP TABLE tallies; --\"/~$*"
    records = [{"user": n % 2, "ad": {name: "tv"}, "item": 7, "clicked": 1} for n in range(3)]
    archive(read_values(records), tmp_path)
    assert score_archive(tmp_path, columns=Columns(campaign=f"ad.{name}")) == [("tv", 2, 3, 2 / 3)]


def test_mistakes_are_named(tmp_path):
    with pytest.raises(UsageError, match="no archive"):
        score_archive(tmp_path)
    archive(read_values([{"user": 1, "channel": "tv", "item": 7, "clicked": 1}]), tmp_path)
    with pytest.raises(UsageError, match="not a valid SQL condition"):
        score_archive(tmp_path, columns=Columns(campaign="channel"), where="cooky = 1")
    with pytest.raises(UsageError, match="no impressions"):
        score_archive(tmp_path)


@pytest.mark.servers
def test_it_reads_odd_messages_as_the_flow_does(tmp_path):
    def message(**fields):
        return json.dumps({"cookie": "a", "campaign": "c", "product": "p", "click": True} | fields)

    odd = [7, 7.0, "7", " 7\xa0", 10**30, 10**30 + 1, -1, None, "", [1], {"a": 1}, True, "\x1f7"]
    values = [message(**{role: value}) for role in ("cookie", "campaign", "click") for value in odd]
    values += [message(click=value) for value in ("YES", "0", 0, 1, 1.0, False, "Wahr")]
    values += [message(extra=float("nan")), message()[:-1] + ",}", message()[:-1], f" {message()}"]
    values += [message()[:-1] + f', "{role}": "again"}}' for role in ("campaign", "cookie")]
    values += [message()[:-1] + f', "deep": {"[" * n}{"]" * n}}}' for n in (900, 100_000)]
    values += ['{"UserId": "b", "Campaign Name": "c", "sku": 1, "clicked": "t"}', "{}", "[]", "7"]
    values += ["a c p true", "b,c,p,1", '"a b" c p yes', "a c p", b"\xff c p true", None]
    topic = Topic(partitions=2)
    topic.send({"value": value} for value in values)
    source = read_kafka_impressions(topic.brokers, topic.name, follow=False)
    live = live_scores(source, tmp_path / "archive")
    assert len(live) > 5
    assert score_archive(tmp_path / "archive") == sorted(live)
