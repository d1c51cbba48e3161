"""A stop ends the wait for a server that is down."""

import threading
from pathlib import Path

import pytest

from rainband import Flow, Job, RainbandError
from rainband.connectors import SchemaRegistry, Sink, read_values, write_kafka
from rainband.connectors.kafka.client import KafkaConfig
from rainband.connectors.kafka.producer import Producer, Waiter
from rainband.connectors.outages import UnavailableError, with_retries
from rainband.core import stopping
from rainband.fs.retries import RetryPolicy, TransientError
from tests.brokers import free_port, wait_until


def fail(error):
    raise error


def await_database():
    with_retries(lambda: fail(UnavailableError("The database is down.")), 600)


def await_object_store():
    RetryPolicy("S3", "UNSET").call("s3://b/k", lambda _: fail(TransientError("it is down")))


def await_kafka():
    config = KafkaConfig(f"127.0.0.1:{free_port()}", None, [])
    producer = Producer(config)
    try:
        producer.send("t", [(None, b"", 0, [])], Waiter(config, "Kafka"))
    finally:
        producer.close()


class Flaky(Sink):
    """Waits for a server while the file "down" exists."""

    def __init__(self, wait=await_database):
        self.wait = wait

    def prepare(self, row):
        return row

    def write(self, parcel):
        if Path("down").exists():
            stopping.GRACE_SECS = 0  # This may be a worker process.
            Path("waiting").touch()
            self.wait()
        Path("written").write_text(str(parcel.rows))


def flow_to(sink):
    flow = Flow("test")
    flow.read(read_values([1, 2])).write(sink, name="out")
    return flow


in_workers = flow_to(Flaky())


@pytest.fixture(autouse=True)
def outage(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stopping, "GRACE_SECS", 0)
    Path("down").touch()


def run_and_stop(flow, **options):
    job = Job(flow, **options)
    threading.Thread(target=lambda: (wait_until(Path("waiting").exists), job.stop())).start()
    return job.run()


@pytest.mark.parametrize("wait", [await_database, await_object_store, await_kafka])
def test_the_next_run_writes_the_rows(wait, caplog):
    assert run_and_stop(flow_to(Flaky(wait)), state="state").is_cut_short
    assert "The next run on this state will write what is left" in caplog.text
    Path("down").unlink()
    flow_to(Flaky()).run(state="state")
    assert Path("written").read_text() == "[1, 2]"


@pytest.mark.parametrize("workers", [1, 2])
def test_without_a_state_the_job_fails(workers):
    with pytest.raises(RainbandError, match=r"The database is down.*were not written"):
        run_and_stop(in_workers, workers=workers)


def test_a_registrys_outage_is_blamed_on_no_record():
    registry = SchemaRegistry(f"http://127.0.0.1:{free_port()}")
    prepare = write_kafka("host", "t", encode=registry.avro('"long"')).prepare
    sink = Flaky()
    sink.prepare = lambda row: (Path("waiting").touch(), prepare(row))
    report = run_and_stop(flow_to(sink), state="state")
    assert (report.is_cut_short, report.dead_letters) == (True, 0)


def test_a_brief_fault_during_a_stop_is_waited_out(monkeypatch):
    def write_at_second_try():
        monkeypatch.setattr(stopping, "GRACE_SECS", 60)
        wait_until(stopping.is_stopping)
        errors = [UnavailableError("A deadlock.")]
        with_retries(lambda: errors and fail(errors.pop()), 600)

    run_and_stop(flow_to(Flaky(write_at_second_try)))
    assert Path("written").read_text() == "[1, 2]"
