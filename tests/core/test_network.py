import errno
import socket
from unittest.mock import Mock

import pytest

from rainband import UsageError
from rainband.core.network import (
    PortInUseError,
    bind_server,
    has_bearer_token,
    http_origin,
    is_loopback,
    is_loopback_host_header,
    is_valid_token,
    resolve_host,
)

TOKEN = "0123456789abcdef"


def test_a_bound_server_accepts_connections_without_nagles_delay():
    with bind_server("127.0.0.1", 0, "The server") as listener:
        assert listener.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
        with socket.create_connection(listener.getsockname(), timeout=10) as client:
            connection, peer = listener.accept()
            connection.close()
            assert peer == client.getsockname()


def test_a_port_in_use_has_its_own_error():
    with bind_server("127.0.0.1", 0, "The first") as listener:
        port = listener.getsockname()[1]
        with pytest.raises(PortInUseError, match=f"The second cannot listen .* at port {port} "):
            bind_server("127.0.0.1", port, "The second")


def test_another_bind_error_names_its_cause(monkeypatch):
    error = OSError(errno.EACCES, "Permission denied (while attempting to bind)")
    monkeypatch.setattr(socket, "create_server", Mock(side_effect=error))
    with pytest.raises(UsageError, match=r"\(permission denied\): use another") as caught:
        bind_server("127.0.0.1", 0, "The server")
    assert not isinstance(caught.value, PortInUseError)


def test_an_ipv6_address_gets_an_ipv6_socket(monkeypatch):
    monkeypatch.setattr(socket, "create_server", create_server := Mock())
    bind_server("::1", 0, "The server")
    create_server.assert_called_once_with(("::1", 0), family=socket.AF_INET6)


@pytest.mark.parametrize("port", [-1, 65536])
def test_a_port_out_of_range_is_refused(port):
    with pytest.raises(UsageError, match=f"There is no port {port}"):
        bind_server("127.0.0.1", port, "The server")


def test_a_name_resolves_to_ipv4_if_it_has_both(monkeypatch):
    addresses = [
        (socket.AF_INET6, socket.SOCK_STREAM, 6, "", ("::1", 0, 0, 0)),
        (socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", 0)),
    ]
    monkeypatch.setattr(socket, "getaddrinfo", Mock(return_value=addresses))
    assert resolve_host("localhost", "The server") == "127.0.0.1"


@pytest.mark.parametrize("error", [socket.gaierror, UnicodeError])
def test_a_name_that_does_not_resolve_is_refused(monkeypatch, error):
    monkeypatch.setattr(socket, "getaddrinfo", Mock(side_effect=error))
    with pytest.raises(UsageError, match="The server cannot listen on 'typo'"):
        bind_server("typo", 0, "The server")


def test_an_origin_has_brackets_only_around_ipv6():
    assert http_origin("localhost", 80) == "http://localhost:80"
    assert http_origin("::1", 80) == "http://[::1]:80"


def test_loopback_is_recognized_without_a_lookup():
    assert all(map(is_loopback, ["localhost", "127.0.0.1", "127.1.2.3", "::1"]))
    assert not any(map(is_loopback, [None, "", "0.0.0.0", "192.0.2.1", "localhost.example"]))


def test_a_loopback_host_header_may_have_any_port():
    assert all(map(is_loopback_host_header, ["LocalHost", "127.0.0.1:9", "[::1]:8080"]))
    assert not any(map(is_loopback_host_header, ["", "::1", "localhost:x", "host.example:80"]))


def test_a_token_is_16_to_1000_visible_ascii_characters():
    assert all(map(is_valid_token, [TOKEN, "x" * 1000]))
    assert not any(map(is_valid_token, [TOKEN[1:], "x" * 1001, f"{TOKEN} x", f"{TOKEN}é"]))


def test_only_the_exact_bearer_token_is_accepted():
    assert has_bearer_token(f"Bearer {TOKEN}", TOKEN)
    assert has_bearer_token(f"bearer {TOKEN}", TOKEN)
    for header in ("", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN.upper()}", "Bearer é"):
        assert not has_bearer_token(header, TOKEN)
