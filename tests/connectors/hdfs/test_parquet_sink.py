import polars as pl
import pytest

from tests.connectors.contract import SinkContract
from tests.connectors.files.frames import write
from tests.connectors.files.test_parquet_partitions import Partitions, by_key
from tests.connectors.files.test_parquet_sink import table
from tests.connectors.files.test_sinks import running

pytestmark = pytest.mark.hadoop


class TestPartitions(SinkContract):
    @pytest.fixture
    def harness(self, hdfs):
        return Partitions(hdfs / "out")


def test_earlier_parts_are_widened(hdfs):
    with running(out := hdfs / "out.parquet", is_endless=True) as run:
        write(run, pl.select(n=pl.int_range(40_000)))
        run.write([{"n": 0.5}])
    assert table(out)["n"].to_list() == [*range(40_000), 0.5]


def test_a_table_replaces_partitions_with_escaped_names(hdfs):
    with running(hdfs, by_key, replaces=True) as run:
        for keys in ["../a", "b"], ["b", "c: d"]:
            run.write([{"key": key, "n": 1} for key in keys])
            run.finish()
    assert [path.name for path in sorted(hdfs.iterdir())] == ["key=b", "key=c%3A%20d"]
    assert len(list(hdfs.glob("*/data.parquet"))) == 2
