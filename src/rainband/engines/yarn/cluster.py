"""`YarnCluster`: launches, scales and shuts down a Storm cluster on YARN."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rainband.core.errors import ClusterError, UsageError
from rainband.core.waiting import wait_until
from rainband.engines.storm import Cluster
from rainband.engines.storm.protocol import DEAD_LETTERS_KEY
from rainband.engines.yarn.plan import Plan, check_supervisor_count, pem_files
from rainband.engines.yarn.resource_manager import (
    Application,
    ApplicationSubmission,
    ContainerSize,
    ResourceManager,
    hadoop_url,
)
from rainband.engines.yarn.staging import (
    ClusterFolder,
    Distribution,
    StagingArea,
    container_command,
    pack_archive,
)
from rainband.engines.yarn.status import Status
from rainband.fs import locate
from rainband.fs.hdfs.path import HdfsPath

log = logging.getLogger(__name__)

WAIT_SECS = 600.0
_STOP_SECS = 60
_POLL_SECS = 1


@contextmanager
def _translating_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ClusterError(f"Could not use {error.filename}: {error.strerror}.") from None


class YarnCluster:
    """A Storm cluster on YARN. Requests are made as the same user as HDFS requests.

    Args:
        yarn: The ResourceManager's web address.
        staging: The URL of a folder on HDFS that the user owns.
        name: Distinguishes this cluster from the user's others.
    """

    def __init__(self, yarn: str, staging: str, name: str = "storm") -> None:
        if not re.fullmatch(r"\w[\w-]{0,63}", name, re.ASCII):
            raise UsageError("Give --name up to 64 letters, digits or -.")
        if not isinstance(given := locate(staging), HdfsPath):
            raise UsageError("Give --staging a folder on HDFS, as in hdfs://namenode/user/me.")
        if not str(given).isascii():
            raise UsageError("Keep --staging to ASCII: YARN's nodes may garble other letters.")
        if not (user := given.namenode.credentials().get("user.name")):
            raise UsageError("YARN with Kerberos is not supported: unset RAINBAND_HDFS_TOKEN.")
        self.name, self._staging = name, StagingArea(given)
        self._user, self._manager = user, ResourceManager(yarn, user)

    @_translating_os_errors()
    def launch(self, plan: Plan, timeout: float = WAIT_SECS) -> Status:
        """Start the cluster, and return once it accepts topologies.

        If the launch fails or is interrupted, its application and its folder are removed.
        """
        keys = pem_files(plan.tls) if plan.tls else {}
        distribution = Distribution(plan.distribution)
        earlier = self._manager.applications(self.name)
        self._refuse_duplicate(earlier)
        id_, largest = self._manager.new_application()
        master_size = ContainerSize(plan.nimbus_memory, 1)
        _check_size(master_size, largest, "--nimbus-memory")
        supervisor_size = ContainerSize(plan.supervisor_memory, plan.supervisor_cores)
        _check_size(supervisor_size, largest, "--supervisor-memory or --supervisor-cores")
        self._staging.prepare()
        for leftover in {app.id for app in earlier} & self._staging.application_ids(self.name):
            self._folder(leftover).path.rmtree()
        storm, folder = distribution.stage(self._staging.root), self._folder(id_)
        urls = {"storm": hadoop_url(storm), "folder": hadoop_url(folder.path)}
        dead_letters = self._staging.dead_letters / self.name
        settings = {DEAD_LETTERS_KEY: {"folder": str(dead_letters), "user": self._user}}
        archives = {"storm": (storm, "PRIVATE"), "parcel": (folder.archive, "APPLICATION")}
        master = ApplicationSubmission(
            self.name, plan.queue, master_size, container_command("master"), archives
        )
        try:
            folder.create(pack_archive(plan, distribution, keys, id_, urls, settings))
            folder.set_desired_state(supervisors=plan.supervisors)
            self._manager.submit(id_, master)
            self._refuse_duplicate(self._manager.applications(self.name), own=id_)
            log.info("Waiting for YARN to start %s.", id_)
            status = self._await_supervisors(id_, plan.supervisors, timeout)
            _check_nimbus(status, plan)
        except BaseException:
            self._stop_and_clean_up(id_)
            raise
        return status

    @_translating_os_errors()
    def status(self) -> Status:
        """Return the status of the running cluster, or else of the last one that ran."""
        return self._status(self._find().id)

    @_translating_os_errors()
    def scale(self, supervisors: int, timeout: float = WAIT_SECS) -> Status:
        """Set the number of Supervisors, and return once the cluster has that many.

        After a timeout, the application master keeps requesting them.
        """
        check_supervisor_count(supervisors)
        if (application := self._find()).has_ended:
            raise UsageError(f"{self.name} is not running: launch it first.")
        self._folder(application.id).set_desired_state(supervisors=supervisors)
        return self._await_supervisors(application.id, supervisors, timeout)

    @_translating_os_errors()
    def shutdown(self) -> None:
        """Stop the cluster and its topologies. If it has already ended, remove its leftovers."""
        if not (leftovers := self._staging.application_ids(self.name)):
            self._find()
        for id_ in leftovers:
            self._stop_and_clean_up(id_)

    def _find(self) -> Application:
        if not (applications := self._manager.applications(self.name)):
            raise UsageError(f"You have no cluster named {self.name}: check --name, or launch it.")
        found = next((app for app in applications if not app.has_ended), applications[-1])
        if not found.has_ended and not self._folder(found.id).path.exists():
            raise UsageError(f"{self.name} is staged elsewhere: give the --staging of its launch.")
        return found

    def _refuse_duplicate(self, applications: list[Application], own: str | None = None) -> None:
        """Raise if another cluster has this name. Of two concurrent launches, the first wins."""
        first = next((app for app in applications if not app.has_ended or app.id == own), None)
        if first and first.id != own:
            raise UsageError(
                f"{self.name} is already running: shut it down, or use another --name."
            )

    def _folder(self, id_: str) -> ClusterFolder:
        return self._staging.folder(self.name, id_)

    def _status(self, id_: str) -> Status:
        return Status.of(self._manager.application(id_), self._folder(id_).report())

    def _await_supervisors(self, id_: str, supervisors: int, timeout: float) -> Status:
        deadline = time.monotonic() + timeout
        while (status := self._status(id_)).state != "running" or status.wanted != supervisors:
            if status.has_ended:
                raise ClusterError(f"{self.name} has {status.state}. {status.note}")
            if time.monotonic() > deadline:
                ready = sum(supervisor.ready for supervisor in status.supervisors)
                found = f"{ready} of {supervisors} Supervisors" if status.storm else "no Nimbus"
                raise ClusterError(
                    f"After {timeout:g} s, {self.name} had {found}: see whether the queue has "
                    f"room, or allow longer with --timeout. {status.note or ''}".strip()
                )
            time.sleep(_POLL_SECS)
        return status

    def _stop_and_clean_up(self, id_: str) -> None:
        """Request a stop, which lets the master clean up ZooKeeper. Kill as a last resort."""

        def state() -> str | None:
            alive = (app for app in self._manager.applications(self.name) if not app.has_ended)
            return next((app.state for app in alive if app.id == id_), None)

        folder = self._folder(id_)
        try:
            if state() == "RUNNING":
                folder.set_desired_state(stop=True)
                wait_until(lambda: not state(), _STOP_SECS, _POLL_SECS)
        finally:
            if state():
                self._manager.kill(id_)
            has_ended = wait_until(lambda: not state(), WAIT_SECS, _POLL_SECS)
            folder.path.rmtree()
        if not has_ended:
            raise ClusterError(f"YARN has not ended {id_}: see the ResourceManager's log.")


def _check_size(size: ContainerSize, largest: ContainerSize, options: str) -> None:
    if size.memory_mb > largest.memory_mb or size.cores > largest.cores:
        raise UsageError(f"YARN's largest container has {largest}: lower {options}.")


def _check_nimbus(status: Status, plan: Plan) -> None:
    try:
        Cluster(str(status.storm), plan.tls).topologies()
    except ClusterError as error:
        hint = " The certificate must name every node that may run Nimbus." if plan.tls else ""
        raise ClusterError(f"{error}{hint}") from None
