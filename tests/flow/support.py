from datetime import UTC, datetime, timedelta

from rainband import Flow
from rainband.connectors import read_live, read_values, write_list
from rainband.testing import FlowDriver

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def driven(build, *inputs, unbounded=False, tasks=2, time=None, idle=None, **config):
    """`build` turns one stream for each input into the stream that the sink "out" gets."""
    flow = Flow("test")
    names = ["in", "other", "third"][: len(inputs)]
    read = read_live if unbounded else read_values
    streams = [flow.read(read([]), time=time, idle=idle, name=name) for name in names]
    build(*streams).write(write_list([]), name="out")
    config = {f"rainband.{key.replace('_', '.')}": value for key, value in config.items()}
    return FlowDriver(flow, feed=dict(zip(names, inputs, strict=True)), tasks=tasks, config=config)


def result_of(build, *inputs, **options):
    driver = driven(build, *inputs, **options)
    driver.run()
    assert driver.dead_letters == []
    return driver.rows("out")


def in_seconds(windows):
    second = timedelta(seconds=1)
    return [(w.key, (w.start - EPOCH) / second, (w.end - EPOCH) / second, w.value) for w in windows]


def first(record):
    return record[0]


def second(record):
    return record[1]
