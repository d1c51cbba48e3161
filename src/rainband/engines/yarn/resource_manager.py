"""The ResourceManager's REST interface."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import httpx
import msgspec

from rainband.connectors.hdfs import HdfsPath
from rainband.core.errors import ClusterError, UsageError

_APPLICATION_TYPE = "rainband-storm"
_ANSWER_SECS = 60
# YARN gives up on a cluster whose master has died twice within this time.
_FAILURES_FORGOTTEN_MS = 10 * 60 * 1000
# YARN's own default, for a cluster that does not set yarn.application.classpath.
_USUAL_JARS = [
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
        return f"{self.memory_mb:,} MB and {self.cores} core{'s' * (self.cores != 1)}"


class ApplicationSubmission(NamedTuple):
    """What starts an application's master."""

    name: str
    queue: str
    size: ContainerSize
    command: str
    archives: Mapping[str, tuple[HdfsPath, str]]
    """By the name of its folder in the container, each with its visibility."""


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
        """The user's clusters of that name that YARN remembers, oldest first."""
        answer = self._ask("GET", "apps", user=self._user, applicationTypes=_APPLICATION_TYPE)
        found = msgspec.convert(
            (answer["apps"] or {}).get("app", []), list[Application], strict=False
        )
        return sorted((each for each in found if each.name == name), key=lambda a: a.started_time)

    def application(self, id_: str) -> Application:
        return msgspec.convert(self._ask("GET", f"apps/{id_}")["app"], Application, strict=False)

    def new_application(self) -> tuple[str, ContainerSize]:
        """An id, and the largest container."""
        answer = self._ask("POST", "apps/new-application")
        largest = answer["maximum-resource-capability"]
        return answer["application-id"], ContainerSize(
            int(largest["memory"]), int(largest["vCores"])
        )

    def submit(self, id_: str, submission: ApplicationSubmission) -> None:
        archives = {name: _archive(*each) for name, each in submission.archives.items()}
        body = {
            "application-id": id_,
            "application-name": submission.name,
            "application-type": _APPLICATION_TYPE,
            "queue": submission.queue,
            "resource": {"memory": submission.size.memory_mb, "vCores": submission.size.cores},
            "max-app-attempts": 2,
            "attempt-failures-validity-interval": _FAILURES_FORGOTTEN_MS,
            "am-container-spec": {
                "commands": {"command": submission.command},
                "local-resources": _entries(archives),
                "environment": _entries({"HADOOP_JARS": self._class_path()}),
            },
        }
        self._ask("POST", "apps", body)

    def kill(self, id_: str) -> None:
        self._ask("PUT", f"apps/{id_}/state", {"state": "KILLED"})

    def _class_path(self) -> str:
        response = self._send("GET", "/conf", None, name="yarn.application.classpath")
        setting = self._decode(response)["property"]["value"] if response.is_success else ""
        return ":".join(setting.replace(",", " ").split() or _USUAL_JARS)

    def _ask(self, method: str, path: str, body: object = None, **query: str) -> Any:
        return self._decode(self._send(method, f"/ws/v1/cluster/{path}", body, **query))

    def _send(self, method: str, path: str, body: object, **query: str) -> httpx.Response:
        try:
            return httpx.request(
                method,
                self._origin + path,
                params={"user.name": self._user, **query},
                json=body,
                headers={"Accept": "application/json", "X-XSRF-Header": "rainband"},
                timeout=_ANSWER_SECS,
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
            answer = msgspec.json.decode(response.content or b"{}", type=dict)
        except msgspec.DecodeError:
            answer = {}
        if "RemoteException" in answer:
            raise ClusterError(f"YARN refused: {answer['RemoteException'].get('message')}")
        if not response.is_success or (response.content and not answer):
            raise ClusterError(
                f"The answer from {self._origin} (HTTP status {response.status_code}) is not a "
                "ResourceManager's: give the address of its web page."
            )
        return answer


def hadoop_url(path: HdfsPath) -> str:
    """As the nodes are told it: over WebHDFS too, since no other port of HDFS is known here."""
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
