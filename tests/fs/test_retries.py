from unittest.mock import Mock

from rainband.fs.retries import RetryPolicy, TransientError


def recover_after(failures, secs_each, monkeypatch):
    """Make a call that fails so many times and then succeeds, on a clock of its own."""
    clock = Mock(monotonic=Mock(return_value=0))
    monkeypatch.setattr("rainband.fs.retries.time", clock)
    outcomes = iter([True] * failures)

    def attempt(_):
        clock.monotonic.return_value += secs_each
        if next(outcomes, False):
            raise TransientError("it did not answer")

    RetryPolicy("S3", "UNSET").call("s3://b/k", attempt)


def test_an_outage_is_reported_once_even_if_its_attempts_are_few_and_slow(monkeypatch, caplog):
    recover_after(2, 150, monkeypatch)
    assert caplog.messages == ["Waiting for S3 to serve s3://b/k: it did not answer."]


def test_a_brief_failure_is_not_reported(monkeypatch, caplog):
    recover_after(2, 0.1, monkeypatch)
    assert caplog.messages == []
