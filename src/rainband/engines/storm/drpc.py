"""Both sides of Storm's DRPC servers: that of callers, and that of the tasks that answer."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from rainband.core.calls import Call
from rainband.core.errors import CallError, ClusterError
from rainband.engines.storm.thrift import Address, Connection, RemoteError, Struct

log = logging.getLogger(__name__)

_FAILED_REQUEST = 3
_ANSWER_SECS = 5
_RECONNECT_SECS = 2


def drpc_servers(conf: Mapping[str, Any], port_key: str) -> list[Address]:
    return [Address(host, conf[port_key]) for host in conf.get("drpc.servers") or ()]


def execute(servers: Sequence[Address], function: str, args: str, timeout: float) -> str:
    """Call through the first server that can be reached. Raises `TimeoutError` if it is slow."""
    cause = "Nimbus lists none under drpc.servers"
    for server in servers:
        try:
            connection = Connection(server, timeout)
        except OSError as error:
            cause = f"{server}: {error.strerror or error}"
            continue
        try:
            with closing(connection):
                return str(connection.call("execute", function, args))
        except TimeoutError:
            raise
        except (RemoteError, OSError) as error:
            raise CallError(f"The call failed: {error}") from None
    raise ClusterError(f"No DRPC server could be reached ({cause}).")


class DrpcSwitchboard:
    """For one thread. A request is the server's address and its own id for the call."""

    def __init__(self, servers: Sequence[Address]) -> None:
        self._servers = {str(server): server for server in servers}
        self._connections: dict[str, Connection] = {}
        self._retry_at: dict[str, float] = {}

    def take(self, function: str) -> Call | None:
        for server in self._servers:
            is_due = self._retry_at.get(server, 0) <= time.monotonic()
            if is_due and (found := self._ask(server, "fetchRequest", function)) and found[2]:
                return Call(found[1], f"{server}/{found[2]}")
        return None

    def answer(self, request: str, result: str) -> None:
        self._settle(request, "result", result)

    def refuse(self, request: str, cause: str) -> None:
        self._settle(request, "failRequestV2", Struct.of(cause[:10_000], _FAILED_REQUEST))

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def _settle(self, request: str, method: str, outcome: object) -> None:
        server, _, call_id = request.partition("/")
        if server not in self._servers:
            raise ValueError(f"reply() needs the `request` of a Function's tuple, not {request!r}")
        was_connected = server in self._connections
        self._ask(server, method, call_id, outcome)
        if was_connected and server not in self._connections:  # It may just have restarted.
            self._ask(server, method, call_id, outcome)

    def _ask(self, server: str, method: str, *args: object) -> Any:
        try:
            if server not in self._connections:
                self._connections[server] = Connection(self._servers[server], _ANSWER_SECS)
            answer = self._connections[server].call(method, *args)
        except (OSError, RemoteError) as error:
            if connection := self._connections.pop(server, None):
                connection.close()
            if server not in self._retry_at:
                log.debug("The DRPC server %s does not answer: %s", server, error)
            self._retry_at[server] = time.monotonic() + _RECONNECT_SECS
            return None
        self._retry_at.pop(server, None)
        return answer
