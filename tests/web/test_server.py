import json
import logging
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count, islice, pairwise, takewhile
from pathlib import Path
from urllib.parse import quote, urlsplit

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from rainband import CallError, ClusterError, UsageError
from rainband.core.topology import INPUT_ENDED_METRIC
from rainband.web import Dashboard, api, dashboard, metrics, poller
from tests.engines.support import wait_until
from tests.web.fake_jobs import FakeStoriesJob
from tests.web.monitors import NOON, FakeMonitor, client_of, served, subscribed


@pytest.fixture(autouse=True)
def _frequent_overviews(monkeypatch):
    monkeypatch.setattr(poller, "_OVERVIEW_SECS", 0.1)


def counting():
    numbers = count(1)
    return lambda _: {"value": next(numbers)}


def panel_events(events):
    return (data for event, data in events if event == "panel")


@contextmanager
def raw(client, request):
    with socket.create_connection((client.base_url.host, client.base_url.port), 60) as connection:
        connection.sendall(request.encode())
        yield connection


def head_of(client, path):
    headers = f"Host: localhost\r\nAuthorization: {client.headers['Authorization']}\r\n"
    return f"GET {path} HTTP/1.1\r\n{headers}\r\n"


def test_panels_are_listed_and_asked():
    with served(FakeMonitor(echo=lambda question: {"q": question})) as client:
        listed = [{"name": "echo", "title": "Echo", "kind": "counter"}]
        assert client.get("/api/panels").json() == listed
        assert client.get("/api/panels/echo").json() == {"q": ""}
        assert client.get("/api/panels/echo", params={"q": "é&#"}).json() == {"q": "é&#"}


def test_the_overview_is_json_whatever_the_metrics_hold():
    monitor = FakeMonitor()
    monitor.current.metrics = {"split": [{"mean": float("nan"), "word": "\ud800"}]}
    with served(monitor) as client:
        overview = json.loads(client.get("/api/overview").text, parse_constant=pytest.fail)
    assert overview["components"][0]["tasks"][0] == {"task": 1, "busy": 0.5}
    assert overview["checkpoints"][0]["time"] == NOON.isoformat()
    assert overview["metrics"] == {"split": [{"mean": "nan", "word": "\ud800"}]}


def refuse(_):
    raise CallError("The call failed: it is broken")


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/nothing", 404, "nothing at that path"),
        ("/static/%2e%2e/api.py", 404, "nothing at that path"),
        ("/api/control", 405, "this method"),
        ("/api/panels/other", 404, "no such panel"),
        ("/api/events?panels=text,other", 404, "no such panel"),
        ("/api/panels/broken", 503, "it is broken"),
        ("/api/panels/broken?q=x", 503, "it is broken"),
        ("/api/panels/text", 503, "not JSON"),
        ("/api/panels/text?q=" + "x" * 2001, 414, "2,000 characters"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_have_a_status_and_a_message(path, status, words):
    with served(FakeMonitor(broken=refuse, text=lambda _: "1\n\nevent: panel")) as client:
        response = client.get(path)
    assert response.status_code == status
    assert words in response.json()["error"]


def test_a_mistaken_question_about_stories_gets_advice_and_does_not_reach_the_job():
    room = FakeStoriesJob()
    with served(room) as client:
        for question in ("flood", '{"serch": "x"}', json.dumps({"search": "x" * 201}), "[" * 2000):
            response = client.get("/api/panels/stories", params={"q": question})
            assert response.status_code == 400
            assert '{"search": ' in response.json()["error"]
    assert not room.call_counts


def test_events_begin_with_the_latest_and_then_bring_only_changes():
    monitor = FakeMonitor(still=lambda _: '{\n"value": 0}', moving=counting())
    with served(monitor) as client, subscribed(client) as events:
        seen = []
        asked = monitor.call_counts
        while [event for event, _ in seen].count("overview") < 2 or asked["moving"] < 5:
            seen.append(next(events))
    panels = list(panel_events(seen))
    assert [each for each in panels if each["name"] == "still"] == [
        {"name": "still", "data": {"value": 0}}
    ]
    values = [each["data"]["value"] for each in panels if each["name"] == "moving"]
    assert len(values) > 1
    assert values == sorted(set(values))


def test_only_watched_panels_are_asked_for():
    monitor = FakeMonitor(a=counting(), b=counting(), c=counting())
    with served(monitor) as client:
        with subscribed(client, panels="a") as events:
            assert {each["name"] for each in islice(panel_events(events), 3)} == {"a"}
        with subscribed(client, panels="b") as events:

            def has_rested():
                before = monitor.call_counts["a"]
                list(islice(panel_events(events), 5))
                return monitor.call_counts["a"] == before

            wait_until(has_rested, "the panel that nobody watches to be left alone", 30)
    assert "c" not in monitor.call_counts


def test_browsers_share_one_answer():
    monitor = FakeMonitor(every_secs=3600, a=counting())
    with served(monitor) as client, ExitStack() as stack:
        for _ in range(5):
            events = stack.enter_context(subscribed(client))
            assert next(panel_events(events))["data"] == {"value": 1}
        assert client.get("/api/panels/a").json() == {"value": 1}
    assert monitor.call_counts["a"] == 1


def test_costly_answers_are_asked_for_less_often():
    times = []

    def costly(_):
        times.append(time.monotonic())
        time.sleep(0.1)
        return {"value": len(times)}

    with served(FakeMonitor(every_secs=0.001, a=costly)) as client, subscribed(client) as events:
        list(islice(panel_events(events), 3))
    assert times[2] - times[1] >= 0.45


def test_a_temporary_delay_does_not_make_a_cheap_answer_seem_costly():
    times = []

    def held_up_lately(_):
        times.append(time.monotonic())
        time.sleep(0.3 if 2 < len(times) < 9 else 0)
        return {"value": len(times)}

    monitor = FakeMonitor(every_secs=0.05, a=held_up_lately)
    with served(monitor) as client, subscribed(client) as events:
        next(each for each in panel_events(events) if len(times) > 9)
    assert max(later - earlier for earlier, later in pairwise(times)) < 2


@pytest.mark.parametrize(("state", "is_slowed"), [("live", False), ("catching up", True)])
def test_a_saturated_job_is_asked_less_often_only_if_input_waits(state, is_slowed):
    times = []

    def noting(_):
        times.append(time.monotonic())
        return {"value": len(times)}

    monitor = FakeMonitor(every_secs=0.25, a=noting)
    monitor.current.components[0].tasks[0].busy = 1.0
    monitor.current.sources[0].state = state
    with served(monitor) as client, subscribed(client) as events:
        list(islice(panel_events(events), 4))
    assert (min(later - earlier for earlier, later in pairwise(times[1:])) > 0.7) == is_slowed


def test_a_browser_that_does_not_read_misses_answers_and_holds_nothing_up():
    numbers = count(1)
    monitor = FakeMonitor(
        0.001, a=lambda _: f'{{"value": {next(numbers)}, "x": "{"x" * 900_000}"}}'
    )
    with ExitStack() as left_open, served(monitor) as client:
        request = head_of(client, "/api/events")
        stalled = left_open.enter_context(raw(client, request)).makefile("rb")
        left_open.callback(stalled.close)
        left_open.enter_context(raw(client, request))
        wait_until(lambda: monitor.call_counts["a"] > 60, "the poller to go on")
        values = []
        while not values or values[-1] < 60:
            values += map(int, re.findall(rb'"value":(\d+)', stalled.readline()[:100]))
    assert len(values) < 40


def test_browsers_are_told_how_the_job_ended():
    monitor = FakeMonitor()
    with ExitStack() as stack:
        with Dashboard(monitor, port=0) as board:
            client = stack.enter_context(client_of(board.address, board.token))
            events = stack.enter_context(subscribed(client))
            assert next(events)[1]["status"] == "running"
            monitor.current.status = "ended"
        assert list(events)[-1][1]["status"] == "ended"


@pytest.mark.parametrize("is_watched", [True, False])
def test_the_final_answers_come_before_the_news_that_the_input_has_ended(is_watched):
    monitor = FakeMonitor(every_secs=3600, a=lambda _: "1", unwatched=counting())
    with served(monitor) as client, ExitStack() as stack:
        assert client.get("/api/panels/a").json() == 1
        if is_watched:
            events = stack.enter_context(subscribed(client, panels="a"))
            assert {next(events)[0], next(events)[0]} == {"overview", "panel"}
        monitor.answers["a"] = lambda _: time.sleep(0.1) or "2"
        monitor.current.metrics = {"coordinator": [{INPUT_ENDED_METRIC: True}]}
        if not is_watched:
            events = stack.enter_context(subscribed(client, panels="a"))
        before = takewhile(lambda event: not event[1].get("metrics"), events)
        assert list(panel_events(before))[-1]["data"] == 2
    assert monitor.call_counts == {"a": 2}


def test_a_panel_that_keeps_failing_is_logged_once_and_recovers(caplog, monkeypatch):
    monkeypatch.setattr(poller, "log", logging.getLogger("test"))
    monitor = FakeMonitor(a=refuse)
    with served(monitor) as client, subscribed(client) as events:
        next(events)
        failures = monitor.call_counts["a"]
        wait_until(lambda: monitor.call_counts["a"] > failures + 8, "more failures")
        monitor.answers["a"] = counting()
        assert next(panel_events(events))["name"] == "a"
    assert caplog.messages == ["The panel 'a' is not being updated. The call failed: it is broken"]


def test_a_panel_that_keeps_failing_loses_its_answer_until_it_has_another():
    monitor = FakeMonitor(a=(answer := lambda _: {"value": 1}))
    with served(monitor) as client, subscribed(client) as events:
        news = (each for each in events if each[0] != "overview")
        assert next(news) == (first := ("panel", {"name": "a", "data": {"value": 1}}))
        monitor.answers["a"], cause = refuse, "The call failed: it is broken"
        assert next(news) == ("outage", {"name": "a", "error": cause})
        refused = client.get("/api/panels/a")
        assert (refused.status_code, refused.json()) == (503, {"error": cause})
        monitor.answers["a"] = answer
        assert next(news) == first
        assert client.get("/api/panels/a").json() == {"value": 1}


def test_two_failures_in_a_row_are_no_outage():
    numbers = count()
    monitor = FakeMonitor(a=lambda _: refuse(_) if (n := next(numbers)) % 3 else n)
    with served(monitor) as client, subscribed(client) as events:
        kinds = (event for event, _ in events if event != "overview")
        assert list(islice(kinds, 4)) == ["panel"] * 4


def test_timeouts_are_no_outage_only_while_the_job_starts(monkeypatch):
    monkeypatch.setattr(poller, "PANEL_TIMEOUT_SECS", 0.01)
    monitor = FakeMonitor(a=lambda _: refuse(time.sleep(0.01)))
    with served(monitor) as client, subscribed(client) as events:
        while monitor.call_counts["a"] < 8:
            assert next(events)[0] == "overview"
        monitor.current.uptime_secs = 600
        assert "outage" in (event for event, _ in islice(events, 600))


def test_timeouts_after_answers_that_changed_are_an_outage(monkeypatch):
    monkeypatch.setattr(poller, "PANEL_TIMEOUT_SECS", 0.01)
    numbers = count()
    monitor = FakeMonitor(a=lambda _: n if (n := next(numbers)) < 2 else refuse(time.sleep(0.01)))
    with served(monitor) as client, subscribed(client) as events:
        assert "outage" in (event for event, _ in islice(events, 600))


def test_streams_are_capped_until_one_closes(monkeypatch):
    monkeypatch.setattr(api, "MAX_STREAMS", 2)
    with served(FakeMonitor()) as client:

        def status():
            with client.stream("GET", "/api/events") as response:
                return response.status_code

        with subscribed(client), subscribed(client):
            assert status() == 429
        wait_until(lambda: status() == 200, "a free place")


def test_questions_are_capped():
    release = threading.Event()
    monitor = FakeMonitor(a=lambda _: release.wait(60))
    with served(monitor) as client, ThreadPoolExecutor(api.MAX_QUESTIONS) as pool:
        asked = [pool.submit(client.get, "/api/panels/a?q=x") for _ in range(api.MAX_QUESTIONS)]
        wait_until(lambda: monitor.call_counts["a"] == api.MAX_QUESTIONS, "all the questions")
        assert client.get("/api/panels/a?q=x").status_code == 429
        release.set()
        assert [each.result().json() for each in asked] == [True] * api.MAX_QUESTIONS
        assert client.get("/api/panels/a?q=x").status_code == 200


def test_the_longest_question_may_arrive_in_pieces():
    with served(FakeMonitor(a=len)) as client:
        head = head_of(client, f"/api/panels/a?q={quote('🌧' * api.MAX_QUESTION_CHARACTERS)}")
        with raw(client, head[:-1]) as connection:
            client.get("/health")  # By now the server has read the first piece.
            connection.sendall(b"\n")
            assert connection.recv(12) == b"HTTP/1.1 200"


def test_half_a_request_does_not_keep_its_connection_but_a_stream_does(monkeypatch):
    monkeypatch.setattr(dashboard, "_REQUEST_SECS", 0.5)
    with served(monitor := FakeMonitor()) as client, subscribed(client) as events:
        with raw(client, "GET /hea") as connection:
            assert connection.recv(1) == b""
        monitor.pause()
        assert any(overview["status"] == "paused" for _, overview in events)


def test_connections_are_capped(monkeypatch):
    monkeypatch.setattr(dashboard, "MAX_CONNECTIONS", 1)
    with served(FakeMonitor()) as client, subscribed(client), pytest.raises(httpx.TransportError):
        client.get("/health")


def test_controls():
    with served(FakeMonitor()) as client:

        def control(**command):
            return client.post("/api/control", json=command)

        assert control(action="pause").json()["status"] == "paused"
        assert control(action="resume").json()["status"] == "running"
        assert control(action="rescale", workers=3).json()["workers"] == 3
        refused = control(action="rescale", workers=0)
        assert (refused.status_code, refused.json()) == (400, {"error": "Use 1 to 256 workers."})
        for command in ({}, {"action": "stop"}, {"action": "rescale", "workers": True}):
            assert control(**command).status_code == 400
        assert client.post("/api/control", content=b"\xff{").status_code == 400
        assert control(action="pause", more="x" * 1000).status_code == 413
        assert client.get("/api/overview").json()["status"] == "running"


def test_health_follows_the_job():
    monitor = FakeMonitor()
    with served(monitor) as client:

        def health():
            return (response := client.get("/health")).status_code, response.json()["status"]

        assert health() == (200, "running")
        monitor.failure = ClusterError("Nimbus does not answer.")
        wait_until(lambda: health() == (503, "unreachable"), "the failure to show")


def test_metrics():
    with served(FakeMonitor()) as client:
        families = text_string_to_metric_families(client.get("/metrics").text)
    values = {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }
    assert values["rainband_emitted_total", "split", "words"] == 40
    assert values["rainband_busy_ratio", "split", "1", "words"] == 0.5
    assert ("rainband_busy_ratio", "split", "2", "words") not in values
    assert values["rainband_source_lag_seconds", "feed", "words"] == 2.5
    assert values["rainband_checkpoint_timestamp_seconds", "words"] == NOON.timestamp()
    assert [key[1] for key, on in values.items() if key[0] == "rainband_status" and on] == [
        "running"
    ]


def test_the_docs_list_every_metric():
    page = (Path(__file__).parents[2] / "docs" / "dashboard.md").read_text("utf-8")
    listed = re.findall(r"^\| `(rainband_\w+)`", page, re.M)
    assert listed == [each.name for each in metrics.METRICS]


def test_a_taken_port_is_refused_unless_it_is_only_the_default(monkeypatch):
    with Dashboard(FakeMonitor(), port=0) as first:
        monkeypatch.setattr(dashboard, "DEFAULT_PORT", port := urlsplit(first.url).port)
        with Dashboard(FakeMonitor()) as second:
            assert second.address != first.address
        with pytest.raises(UsageError, match="use another address"):
            Dashboard(FakeMonitor(), port=port).__enter__()
