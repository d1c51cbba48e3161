"""A client of the YARN ResourceManager's REST API."""

import logging
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import httpx
import msgspec

from rainband.core.backoff import Backoff
from rainband.core.errors import ClusterError, UsageError
from rainband.core.terminal import count_of
from rainband.fs.hdfs.path import HdfsPath

log = logging.getLogger(__name__)

_APPLICATION_TYPE = "rainband-storm"
_RESPONSE_TIMEOUT_SECS = 60
_FAILOVER_SECS, _FAILOVER_BACKOFF = 120, Backoff(initial_secs=0.25, max_secs=5)
# YARN gives up on a cluster whose master has died twice within this time.
_FAILURE_VALIDITY_MS = 10 * 60 * 1000
# YARN's own default, for a cluster that does not set yarn.application.classpath.
_DEFAULT_CLASS_PATH = [
    "$HADOOP_CONF_DIR",
    *(
        f"$HADOOP_{part.upper()}_HOME/share/hadoop/{part}/{jars}"
        for part in ("common", "hdfs", "yarn")
        for jars in ("*", "lib/*")
    ),
]


class Application(msgspec.Struct, rename="camel"):
    id: str
    name: str
    queue: str
    state: str
    final_status: str
    started_time: int
    diagnostics: str = ""
    am_container_logs: str = ""

    @property
    def has_ended(self) -> bool:
        return self.state in ("FINISHED", "FAILED", "KILLED")


class ContainerSize(NamedTuple):
    memory_mb: int
    cores: int

    def __str__(self) -> str:
        return f"{self.memory_mb:,} MB and {count_of(self.cores, 'core')}"


class ApplicationSubmission(NamedTuple):
    """What YARN needs in order to start an application master."""

    name: str
    queue: str
    size: ContainerSize
    command: str
    archives: Mapping[str, tuple[HdfsPath, str]]
    """Each archive and its YARN visibility, by the name of its folder in the container."""


class ResourceManager:
    def __init__(self, address: str, user: str) -> None:
        try:
            parts = urlsplit(address if "://" in address else f"http://{address}")
            if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
                raise ValueError
            port = "" if parts.port else ":8088" if parts.scheme == "http" else ":8090"
            self._origin = str(httpx.URL(f"{parts.scheme}://{parts.netloc}{port}"))
        except (ValueError, httpx.InvalidURL):
            raise UsageError(
                "Give the ResourceManager's web address, as in http://manager:8088."
            ) from None
        self._user = user

    def applications(self, name: str) -> list[Application]:
        """Return the user's clusters of this name that YARN remembers, oldest first."""
        data = self._request("GET", "apps", user=self._user, applicationTypes=_APPLICATION_TYPE)
        found = msgspec.convert(
            (data["apps"] or {}).get("app", []), list[Application], strict=False
        )
        return sorted((app for app in found if app.name == name), key=lambda a: a.started_time)

    def application(self, id_: str) -> Application:
        return msgspec.convert(
            self._request("GET", f"apps/{id_}")["app"], Application, strict=False
        )

    def new_application(self) -> tuple[str, ContainerSize]:
        """Return a new application id, and the largest container size that YARN allows."""
        data = self._request("POST", "apps/new-application")
        largest = data["maximum-resource-capability"]
        return data["application-id"], ContainerSize(int(largest["memory"]), int(largest["vCores"]))

    def submit(self, id_: str, submission: ApplicationSubmission) -> None:
        archives = {name: _archive(*entry) for name, entry in submission.archives.items()}
        body = {
            "application-id": id_,
            "application-name": submission.name,
            "application-type": _APPLICATION_TYPE,
            "queue": submission.queue,
            "resource": {"memory": submission.size.memory_mb, "vCores": submission.size.cores},
            "max-app-attempts": 2,
            "attempt-failures-validity-interval": _FAILURE_VALIDITY_MS,
            "am-container-spec": {
                "commands": {"command": submission.command},
                "local-resources": _entries(archives),
                "environment": _entries({"HADOOP_JARS": self._class_path()}),
            },
        }
        self._request("POST", "apps", body)

    def kill(self, id_: str) -> None:
        self._request("PUT", f"apps/{id_}/state", {"state": "KILLED"})

    def _class_path(self) -> str:
        response = self._send("GET", "/conf", None, name="yarn.application.classpath")
        setting = self._decode(response)["property"]["value"] if response.is_success else ""
        return ":".join(setting.replace(",", " ").split() or _DEFAULT_CLASS_PATH)

    def _request(self, method: str, path: str, body: object = None, **query: str) -> Any:
        return self._decode(self._send(method, f"/ws/v1/cluster/{path}", body, **query))

    def _send(self, method: str, path: str, body: object, **query: str) -> httpx.Response:
        """Send a request, and wait while a failover leaves no ResourceManager active."""
        deadline, failures = time.monotonic() + _FAILOVER_SECS, 0
        while True:
            response = self._send_once(method, path, body, query)
            # Other redirects were followed. A standby that knows no active one names no address.
            if response.status_code != httpx.codes.TEMPORARY_REDIRECT:
                return response
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"{self._origin} is a standby, and no ResourceManager has become active in "
                    f"{_FAILOVER_SECS} s: try again when YARN has recovered."
                )
            if (failures := failures + 1) == 1:
                log.warning("No ResourceManager is active. Waiting for YARN's failover.")
            time.sleep(_FAILOVER_BACKOFF.delay_secs(failures))

    def _send_once(
        self, method: str, path: str, body: object, query: Mapping[str, str]
    ) -> httpx.Response:
        try:
            return httpx.request(
                method,
                self._origin + path,
                params={"user.name": self._user, **query},
                json=body,
                headers={"Accept": "application/json", "X-XSRF-Header": "rainband"},
                timeout=_RESPONSE_TIMEOUT_SECS,
                follow_redirects=True,  # A standby points to the active one.
                trust_env=False,
            )
        except httpx.RequestError as error:
            raise ClusterError(
                f"The ResourceManager did not answer at {self._origin} ({error}): check --yarn."
            ) from None

    def _decode(self, response: httpx.Response) -> Any:
        if response.status_code == httpx.codes.UNAUTHORIZED:
            raise ClusterError(f"{self._origin} asks for Kerberos, which is not supported.")
        try:
            data = msgspec.json.decode(response.content or b"{}", type=dict)
        except msgspec.DecodeError:
            data = {}
        if "RemoteException" in data:
            raise ClusterError(f"YARN refused: {data['RemoteException'].get('message')}")
        if not response.is_success or (response.content and not data):
            raise ClusterError(
                f"The answer from {self._origin} (HTTP status {response.status_code}) is not a "
                "ResourceManager's: give the address of its web page."
            )
        return data


def hadoop_url(path: HdfsPath) -> str:
    """Return the URL that nodes use for a path. It is WebHDFS, the only HDFS port known here."""
    namenode = path.namenode.resolve()
    return f"{namenode.scheme}://{namenode.host}:{namenode.port}{quote(str(path.path))}"


def _archive(path: HdfsPath, visibility: str) -> dict[str, object]:
    status = path.stat()
    return {
        "resource": hadoop_url(path),
        "type": "ARCHIVE",
        "visibility": visibility,
        "size": status.st_size,
        "timestamp": status.st_mtime_ns // 10**6,
    }


def _entries(values: Mapping[str, object]) -> dict[str, object]:
    return {"entry": [{"key": key, "value": value} for key, value in values.items()]}
