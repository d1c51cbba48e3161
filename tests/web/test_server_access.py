from urllib.parse import unquote

import pytest

from rainband import UsageError
from rainband.web import Dashboard
from rainband.web.dashboard import Access
from tests.web.monitors import FakeMonitor, client_of, served

TOKEN = "a-secret/of&some=length"
PAUSE = {"action": "pause"}


@pytest.fixture(autouse=True)
def _no_token(monkeypatch):
    monkeypatch.delenv("RAINBAND_UI_TOKEN", raising=False)


@pytest.fixture(scope="module")
def client():
    with served(FakeMonitor()) as client:
        yield client


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:80"])
def test_loopback_has_several_names_and_any_port(client, host):
    headers = {"Host": host, "Origin": f"http://{host.lower()}"}
    assert client.get("/api/overview", headers=headers).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.com"},
        {"Host": "127.0.0.1.example.com"},
        {"Host": "localhost@example.com"},
        {"Origin": "http://example.com"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_other_sites_are_refused_even_with_the_token(client, headers):
    assert client.get("/api/overview", headers=headers).status_code == 403
    assert client.post("/api/control", json=PAUSE, headers=headers).status_code == 403
    assert client.get("/health").json() == {"status": "running"}


@pytest.mark.parametrize("credentials", [b"", b"Bearer", b"Bearer wrong", b"Bearer \xe9"])
def test_a_control_needs_the_token(client, credentials):
    response = client.post("/api/control", json=PAUSE, headers={"Authorization": credentials})
    assert response.status_code == 401
    assert "token" in response.json()["error"]
    assert client.get("/health").json() == {"status": "running"}


@pytest.mark.parametrize("path", ["/", "/api/overview", "/nothing"])
def test_every_answer_restricts_the_browser(client, path):
    headers = client.get(path).headers
    policy = headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert headers["x-content-type-options"] == "nosniff"
    assert headers["referrer-policy"] == "no-referrer"


def test_a_link_from_elsewhere_may_open_the_page(client):
    page = client.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert page.headers["content-type"].startswith("text/html")
    assert client.get("/static/index.html").text == page.text


def test_each_dashboard_has_its_own_token_unless_one_is_given(monkeypatch):
    def token():
        with Dashboard(FakeMonitor(), port=0) as board:
            address, _, token = board.url.partition("#token=")
            assert address == board.address
            assert address.startswith("http://127.0.0.1:")
        return unquote(token)

    assert token() != token()
    monkeypatch.setenv("RAINBAND_UI_TOKEN", TOKEN)
    assert token() == TOKEN


@pytest.mark.parametrize("token", ["", "hunter2", "long enough but with spaces"])
def test_another_address_needs_a_good_token(monkeypatch, token):
    monkeypatch.setenv("RAINBAND_UI_TOKEN", token)
    with pytest.raises(UsageError, match="set RAINBAND_UI_TOKEN") as refusal:
        Dashboard(FakeMonitor(), "0.0.0.0", 0).__enter__()
    assert not token or token not in str(refusal.value)


@pytest.mark.parametrize("is_loopback", [True, False])
def test_without_the_token_only_the_page_and_the_health_are_open(monkeypatch, is_loopback):
    """The rules of each kind of address, on a server that in fact listens on loopback."""
    monkeypatch.setattr(
        "rainband.web.dashboard.Access", lambda token, source, _: Access(token, source, is_loopback)
    )
    with Dashboard(FakeMonitor(a=lambda _: 1), port=0) as board, client_of(board.address) as client:
        if not is_loopback:
            client.headers["Host"] = "dashboard.example:7246"
        for path in ("/", "/static/index.html", "/health"):
            assert client.get(path).status_code == 200
        assert client.get("/static/%2e%2e/api/overview").status_code == 404
        refusal = client.get("/api/events")
        assert refusal.status_code == 401
        assert str(board.token_file) in refusal.json()["error"]
        assert board.token not in refusal.text
        credentials = {"Authorization": f"Bearer {board.token_file.read_text()}"}
        for path in ("/api/overview", "/api/panels", "/api/panels/a", "/metrics"):
            assert client.get(path).status_code == client.head(path).status_code == 401
            assert client.get(path, headers=credentials).status_code == 200
    assert not board.token_file.exists()
