"""The options of a launch: their validation, and the Storm settings that they imply."""

import re
import secrets
import ssl
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha1
from pathlib import Path
from typing import Any, NoReturn

from rainband.core.errors import UsageError
from rainband.engines.storm import Tls

MAX_SLOTS = 40
"""The number of worker ports in a container's block of ports."""
MAX_SUPERVISORS = 10_000
ZOOKEEPER_LOGIN_KEY = "storm.zookeeper.topology.auth.payload"

_ZOOKEEPER = re.compile(r"(?P<host>[\w.-]+)(:(?P<port>\d{1,5}))?", re.ASCII)
_ZOOKEEPER_PATH = re.compile(r"(/[\w-][\w.-]*)*", re.ASCII)
_RESERVED_SETTINGS = re.compile(
    r"storm\.(zookeeper\.(servers|port|root)|local\..*|log4j2\..*)|nimbus\.seeds|drpc\.servers"
    r"|.*\.(ports?|transport|tls)|.*\.tls\..*|ui\.https\..*|rainband\..*"
    r"|storm\.zookeeper\.((topology\.)?auth\..*|superACL)|storm\.nimbus\.zookeeper\.acls\..*"
    r"|nimbus\.topology\.validator"
)
_SUPERVISOR_DAEMON_MB, _MIN_SLOT_MB, _MIN_NIMBUS_MB = 512, 512, 1024
_HEAP_SHARES = {"nimbus": 0.3, "drpc": 0.1, "ui": 0.15}
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_KEY = re.compile(rb"-----BEGIN ((?:RSA |EC )?PRIVATE KEY)-----[^-]+-----END \1-----")
_HANDSHAKE_ROUNDS = 3


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The options of `rainband yarn launch`, one per field. Memory is in MB."""

    distribution: Path
    zookeeper: str
    tls: Tls | None = None
    insecure: bool = False
    queue: str = "default"
    supervisors: int = 2
    slots: int = 2
    supervisor_memory: int = 4096
    supervisor_cores: int = 2
    nimbus_memory: int = 2048
    settings: Mapping[str, Any] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not self.tls and not self.insecure:
            raise UsageError(
                "An open Nimbus runs anyone's code: give --tls-ca, --tls-cert and --tls-key, "
                "or accept that with --insecure."
            )
        if self.tls and self.insecure:
            raise UsageError("Give either the TLS files or --insecure, not both.")
        check_supervisor_count(self.supervisors)
        if not 1 <= self.slots <= MAX_SLOTS:
            raise UsageError(f"Give --slots from 1 to {MAX_SLOTS}.")
        if self.supervisor_memory < (min_mb := _SUPERVISOR_DAEMON_MB + self.slots * _MIN_SLOT_MB):
            raise UsageError(f"Give --supervisor-memory {min_mb} or more, or fewer --slots.")
        if self.nimbus_memory < _MIN_NIMBUS_MB:
            raise UsageError(f"Give --nimbus-memory {_MIN_NIMBUS_MB} or more.")
        for key in filter(_RESERVED_SETTINGS.fullmatch, self.settings):
            raise UsageError(f"Addresses, folders and security are set by launch: leave out {key}.")
        if not isinstance(self.settings.get("worker.childopts", ""), str):
            raise UsageError("Give worker.childopts as text, with spaces between the options.")
        for name in self.environment:
            if not (name.isascii() and name.isidentifier()):
                raise UsageError("Write --env as NAME or NAME=VALUE, as for a shell's variable.")
        self._parse_zookeeper()

    def storm_settings(self, application: str) -> dict[str, Any]:
        """Return Storm's settings, except those that are known only on a node."""
        hosts, port, parent = self._parse_zookeeper()
        return {
            # Storm's default would also dump the heap, and so the key, among the logs.
            "worker.childopts": "-Xmx%HEAP-MEM%m",
            "supervisor.memory.capacity.mb": self.supervisor_memory - _SUPERVISOR_DAEMON_MB,
            "supervisor.cpu.capacity": 100 * self.supervisor_cores,
            **self.settings,
            "storm.zookeeper.servers": hosts,
            "storm.zookeeper.port": port,
            "storm.zookeeper.root": f"{parent}/rainband-{application}",
            **_zookeeper_security(),
            "rainband.slots": self.slots,
        }

    def heaps_mb(self, *, has_ui: bool) -> dict[str, int]:
        """Return the heap size of each daemon in the application master's container."""
        shares = {role: share for role, share in _HEAP_SHARES.items() if has_ui or role != "ui"}
        return {role: int(share * self.nimbus_memory) for role, share in shares.items()}

    def _parse_zookeeper(self) -> tuple[list[str], int, str]:
        listed, slash, path = self.zookeeper.partition("/")
        servers = [_ZOOKEEPER.fullmatch(server.strip()) for server in listed.split(",")]
        parent = (slash + path).rstrip("/")
        ports = {int(server["port"] or 2181) for server in servers if server}
        if not (all(servers) and _ZOOKEEPER_PATH.fullmatch(parent) and 0 < max(ports) < 1 << 16):
            raise UsageError("Give --zookeeper as HOST:PORT,HOST:PORT, perhaps with a /PATH after.")
        if len(ports) > 1:
            raise UsageError("Storm has one port for all of ZooKeeper's servers: give the same.")
        return [server["host"] for server in servers if server], ports.pop(), parent


def _zookeeper_security() -> dict[str, Any]:
    """Return the settings that admit only this cluster to its nodes in ZooKeeper.

    The daemons log in with the topology's keys, since Storm masks only that password in its logs.
    """
    login = f"rainband:{secrets.token_hex(32)}"
    digest = b64encode(sha1(login.encode()).digest()).decode()
    return {
        ZOOKEEPER_LOGIN_KEY: login,
        "storm.zookeeper.topology.auth.scheme": "digest",
        "storm.zookeeper.auth.scheme": "digest",
        "storm.zookeeper.superACL": f"digest:rainband:{digest}",
        # These repair a cluster that was once open, and expect each topology to have its own login.
        "storm.nimbus.zookeeper.acls.check": False,
        "storm.nimbus.zookeeper.acls.fixup": False,
    }


def check_supervisor_count(supervisors: int) -> None:
    if not 0 <= supervisors <= MAX_SUPERVISORS:
        raise UsageError(f"Ask for 0 to {MAX_SUPERVISORS:,} Supervisors.")


def pem_files(tls: Tls) -> dict[str, bytes]:
    """Validate the TLS files, and return what the nodes receive, by file name.

    Anything else that a file contains, such as a CA's key, stays on this machine.
    """
    if not (tls.ca and tls.certificate and tls.key):
        raise UsageError("TLS takes all three of --tls-ca, --tls-cert and --tls-key.")
    ca, certificate, key = (Path(path) for path in (tls.ca, tls.certificate, tls.key))
    files = {"ca.pem": _certificates(ca), "certificate.pem": _certificates(certificate)}
    if not (found := _KEY.search(key.read_bytes())):
        _refuse_key(key)
    _check_handshake(ca, certificate, key)
    return files | {"key.pem": found[0]}


def _certificates(path: Path) -> bytes:
    if not (found := _CERTIFICATE.findall(path.read_bytes())):
        raise UsageError(f"{path} holds no certificate: give a PEM file.")
    return b"\n".join(found) + b"\n"


def _refuse_key(key: Path) -> NoReturn:
    raise UsageError(f"{key} holds no unencrypted PEM key: make one with openssl pkey.")


def _check_handshake(ca: Path, certificate: Path, key: Path) -> None:
    """Try a mutual TLS handshake in memory, since each daemon is both a server and a client."""
    to_client, to_server = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        client = _context(ssl.Purpose.SERVER_AUTH, ca, certificate, key)
        server = _context(ssl.Purpose.CLIENT_AUTH, ca, certificate, key)
        ends = [client.wrap_bio(to_client, to_server), server.wrap_bio(to_server, to_client, True)]
        for end in ends * _HANDSHAKE_ROUNDS:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLCertVerificationError as error:
        raise UsageError(
            f"{certificate} is not valid ({error.verify_message}): "
            f"give one that {ca} has signed, for use by both servers and clients."
        ) from None
    except ssl.SSLError as error:
        cause = (error.reason or "damaged").replace("_", " ").lower()
        raise UsageError(
            f"{certificate} and {key} cannot be used ({cause}): give a certificate and its key."
        ) from None


def _context(purpose: ssl.Purpose, ca: Path, certificate: Path, key: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(purpose, cafile=ca)
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    context.load_cert_chain(certificate, key, password=lambda: _refuse_key(key))
    return context
