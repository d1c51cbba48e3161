"""Runs a command, by default a shell, beside real HDFS, YARN, ZooKeeper, Kafka and Redis.

    python -m servers.hadoop [COMMAND...]

It needs Linux, Java 17, Maven, OpenSSL and Redis 7. YARN has one node, and the queues `default`
and `streams`. RAINBAND_DISTRIBUTION names a Storm for `rainband yarn launch`.
"""

import os
import shutil
import sys
from pathlib import Path

from servers import brokers, hdfs, sandbox, storm
from servers.maven import CACHE, SMALL_JVM, fetch_jars
from servers.sandbox import Daemon

JARS = CACHE / f"yarn-{hdfs.VERSION}"
MANAGER_PORT, NODE_PORT = 8088, 8042
ADDRESSES = {
    "RAINBAND_YARN": f"http://127.0.0.1:{MANAGER_PORT}",
    "RAINBAND_STAGING": f"{hdfs.ROOT}/staging",
    "RAINBAND_ZOOKEEPER": f"127.0.0.1:{storm.ZOOKEEPER_PORT}",
    "RAINBAND_DISTRIBUTION": str(storm.HOME),
}

_PROJECT = Path(__file__).resolve().parents[1]
_SETTINGS = {
    "yarn.resourcemanager.hostname": "127.0.0.1",
    "yarn.nodemanager.hostname": "127.0.0.1",
    "yarn.nodemanager.resource.memory-mb": 16384,
    "yarn.scheduler.minimum-allocation-mb": 256,
    "yarn.nodemanager.vmem-check-enabled": "false",
    "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
}
_QUEUES = {
    "maximum-am-resource-percent": 1,
    "root.queues": "default,streams",
    **{f"root.{queue}.capacity": 50 for queue in ("default", "streams")},
    **{f"root.{queue}.user-limit-factor": 2 for queue in ("default", "streams")},
    "root.streams.maximum-allocation-mb": 4096,
}


def main(command: list[str]) -> int:
    if sandbox.is_inside():
        return _serve(command, sandbox.enter())
    sandbox.require(*brokers.TOOLS, "openssl")
    for server in (brokers, hdfs, storm):
        server.fetch()
    # The timeline service is not run, but it resolves a conflict between Jackson versions.
    servers = (
        f"yarn-server-{name}" for name in ("resourcemanager", "nodemanager", "timelineservice")
    )
    parts = ("common", "hdfs-client", "yarn-client", *servers)
    fetch_jars(JARS, *(f"org.apache.hadoop:hadoop-{part}:{hdfs.VERSION}" for part in parts))
    return sandbox.run_in_sandbox([sys.executable, "-m", "servers.hadoop", *command])


def _serve(command: list[str], folder: Path) -> int:
    (folder / "user").mkdir()
    daemons = [
        *hdfs.prepare_daemons(folder),
        *brokers.prepare_daemons(folder),
        storm.prepare_zookeeper(folder),
        *_prepare_yarn(folder),
    ]
    environment = storm.node_environment(folder) | {
        "HADOOP_CONF_DIR": str(folder / "yarn-conf"),
        "HADOOP_YARN_HOME": str(folder / "hadoop"),
    }
    sandbox.start(daemons, folder, environment)
    os.environ |= brokers.ADDRESSES | hdfs.ADDRESSES | ADDRESSES | {"TMPDIR": str(folder / "user")}
    print(
        "HDFS is at {RAINBAND_HDFS} and YARN at {RAINBAND_YARN}; "
        "logs are in {RAINBAND_CLUSTER}.".format_map(os.environ),
        file=sys.stderr,
    )
    return sandbox.supervise(command, daemons, folder, environment)


def _prepare_yarn(folder: Path) -> list[Daemon]:
    conf = folder / "yarn-conf"
    conf.mkdir()
    shutil.copy(folder / "hdfs-conf" / "log4j.properties", conf)
    hdfs.write_site(conf / "core-site.xml", {"fs.defaultFS": hdfs.ROOT, "hadoop.tmp.dir": folder})
    logs = {"yarn.nodemanager.log-dirs": folder / "containers"}
    hdfs.write_site(conf / "yarn-site.xml", _SETTINGS | logs)
    queues = {f"yarn.scheduler.capacity.{key}": value for key, value in _QUEUES.items()}
    hdfs.write_site(conf / "capacity-scheduler.xml", queues)
    # Where an application's master looks for Hadoop's jars.
    (share := folder / "hadoop" / "share" / "hadoop").mkdir(parents=True)
    (share / "yarn").symlink_to(JARS)

    java = ["java", "-Xmx384m", *SMALL_JVM, f"-Djava.io.tmpdir={folder}", "-cp", f"{conf}:{JARS}/*"]
    manager = [*java, "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager"]
    node = [*java, "org.apache.hadoop.yarn.server.nodemanager.NodeManager"]
    # Containers cannot see the project, the command's files, or the Storm that it stages.
    hidden = [folder / "user", _PROJECT, storm.HOME]
    return [
        Daemon("resourcemanager", manager, MANAGER_PORT),
        Daemon("nodemanager", node, NODE_PORT, hidden),
    ]


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
