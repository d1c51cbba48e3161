"""`python extras.py EXTRA...` runs a small job with each. Its status is how many were refused."""

import os
import sys
from pathlib import Path
from socketserver import TCPServer
from tempfile import mkdtemp
from threading import Thread

import polars as pl

from rainband import Flow, UsageError, connectors
from rainband.apps.campaigns import read_impressions, score_archive
from rainband.apps.stories import Post, StoryDetector


def rows_of(source, step=lambda stream: stream, **options):
    flow, rows = Flow("extra"), []
    step(flow.read(source)).write(connectors.write_list(rows))
    flow.run(**options)
    return rows


def copy(source, sink):
    flow = Flow("copy")
    flow.read(source).write(sink)
    flow.run()


def arrow():
    numbers = connectors.read_values([{"n": 1, "m": 2}])
    rows = rows_of(numbers, lambda stream: stream.map_arrow(lambda table: table.select(["n"])))
    assert rows == [{"n": 1}]


def azure():
    """There is no server to try it on, so this only checks that the client hides no failure."""
    connections = []
    with TCPServer(("127.0.0.1", 0), lambda *request: connections.append(request)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_address[1]}/local"
        os.environ["AZURE_STORAGE_CONNECTION_STRING"] = (
            f"AccountName=local;AccountKey=a2V5;BlobEndpoint={endpoint}"
        )
        try:
            rows_of(connectors.read_jsonl("az://container/rows.jsonl"))
        except UsageError as error:
            if "cannot be reached" not in str(error):
                raise
        finally:
            server.shutdown()
    assert 1 <= len(connections) <= 2  # aiohttp tries once more, and the SDK would three times.


def delta():
    copy(connectors.read_values([{"n": 1}]), connectors.write_delta(table := mkdtemp(dir=".")))
    assert pl.read_delta(table).to_dicts() == [{"n": 1}]


def duckdb():
    Path("ads.txt").write_text("ann tv tea true\nbob tv tea false\n")
    copy(read_impressions("ads.txt"), connectors.write_archive(archive := mkdtemp(dir=".")))
    assert score_archive(archive) == [("tv", 1, 2, 0.5)]


def gcs():
    """There is no server to try it on, so this only loads the client."""
    connectors.read_jsonl("gs://bucket/rows.jsonl")
    assert "gcsfs" in sys.modules


def kafka():
    through_kafka("topic", {}, {})


def through_kafka(topic, writing, reading):
    broker = os.environ["RAINBAND_KAFKA"]
    sink = connectors.write_kafka(broker, topic, **writing)
    from confluent_kafka.admin import AdminClient, NewTopic

    admin = AdminClient({"bootstrap.servers": broker})
    admin.create_topics([NewTopic(topic, 1)])[topic].result()
    copy(connectors.read_values([{"n": 1}]), sink)
    assert rows_of(connectors.read_kafka(broker, topic, follow=False, **reading)) == [{"n": 1}]


def postgres():
    url = os.environ["RAINBAND_POSTGRES"]
    copy(connectors.read_values([{"n": 1}]), connectors.write_postgres(url, "numbers", key="n"))
    assert rows_of(connectors.read_postgres(url, "SELECT n FROM numbers", key="n")) == [{"n": 1}]


def redis():
    url = os.environ["RAINBAND_REDIS"]
    copy(connectors.read_values([{"n": "1"}]), connectors.write_redis_stream(url, "stream"))
    source = connectors.read_redis_stream(url, "stream", follow=False)
    assert rows_of(source, state=url) == [{"n": "1"}]


def river():
    try:
        from river.linear_model import LinearRegression
    except ModuleNotFoundError:
        LinearRegression = object  # noqa: N806

    def learn(stream):
        return stream.learn(LinearRegression(), features=lambda n: {"n": n}, label=lambda n: 3 * n)

    assert round(rows_of(connectors.read_values([1, 2] * 500), learn)[-1].value) == 6


def s3():
    url = f"{os.environ['RAINBAND_S3']}/rows.jsonl"
    copy(connectors.read_values([{"n": 1}]), connectors.write_jsonl(url))
    assert rows_of(connectors.read_jsonl(url)) == [{"n": 1}]


def schema_registry():
    registry = connectors.SchemaRegistry(os.environ["RAINBAND_REGISTRY"])
    schema = {"type": "record", "name": "Number", "fields": [{"name": "n", "type": "long"}]}
    through_kafka("avro", {"encode": registry.avro(schema)}, {"decode": registry.decoder()})


def semantic():
    texts = ["A strong earthquake hit the city", "My cat sleeps all day", "Big tremor shakes town"]
    posts = [Post(str(number), text) for number, text in enumerate(texts)]
    _, cat, tremor = StoryDetector(method="semantic").process(posts)
    assert tremor.novelty < cat.novelty


if __name__ == "__main__":
    refusals = 0
    for extra in sys.argv[1:]:
        try:
            globals()[extra.replace("-", "_")]()
        except UsageError as error:
            print(error)
            refusals += 1
    sys.exit(refusals)
