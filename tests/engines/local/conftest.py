import pytest


@pytest.fixture
def fast_status_polls(monkeypatch):
    """Tests that wait for workers' metrics would otherwise wait a second for each change."""
    monkeypatch.setattr("rainband.engines.local.supervisor._POLL_SECS", 0.05)
