"""Runs a command, by default a shell, beside a real HDFS: one NameNode and one DataNode.

    python -m servers.hdfs [--brokers] [COMMAND...]

With --brokers, Kafka and Redis run too. It needs Linux, Java 17 and Maven.
"""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from xml.sax.saxutils import escape

from servers import brokers, sandbox
from servers.maven import CACHE, SMALL_JVM, fetch_jars
from servers.sandbox import Daemon

VERSION = "3.5.0"
JARS = CACHE / f"hdfs-{VERSION}"
RPC_PORT, HTTP_PORT, DATANODE_HTTP_PORT = 8020, 9870, 9864
TOOLS = ("java", "mvn")
ROOT = f"hdfs://127.0.0.1:{RPC_PORT}"
ADDRESSES = {"RAINBAND_HDFS": ROOT}

_STORE_PASSWORD = "for-tests"
_SETTINGS = {
    "dfs.replication": 1,
    "dfs.namenode.http-address": f"127.0.0.1:{HTTP_PORT}",
    "dfs.datanode.hostname": "127.0.0.1",
    "dfs.datanode.address": "127.0.0.1:9866",
    "dfs.datanode.ipc.address": "127.0.0.1:9867",
    "dfs.datanode.http.address": f"127.0.0.1:{DATANODE_HTTP_PORT}",
    "dfs.http.policy": "HTTP_AND_HTTPS",
    "dfs.namenode.https-address": "127.0.0.1:9871",
    "dfs.datanode.https.address": "127.0.0.1:9865",
    # Small enough that the files of tests have several blocks.
    "dfs.blocksize": 8 << 20,
    # Quick to come back after a kill.
    "dfs.heartbeat.interval": 1,
    "dfs.namenode.safemode.extension": 0,
    "dfs.namenode.safemode.min.datanodes": 1,
}
_LOGGING = """log4j.rootLogger=WARN,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.target=System.err
log4j.appender.out.layout=org.apache.log4j.PatternLayout
log4j.appender.out.layout.ConversionPattern=%d{HH:mm:ss.SSS} %p %c{1} %m%n
"""


def main(arguments: list[str]) -> int:
    has_brokers = arguments[:1] == ["--brokers"]
    if sandbox.is_inside():
        return _serve(arguments[has_brokers:], sandbox.enter(), has_brokers)
    sandbox.require(*(brokers.TOOLS if has_brokers else TOOLS))
    fetch()
    if has_brokers:
        brokers.fetch()
    return sandbox.run_in_sandbox([sys.executable, "-m", "servers.hdfs", *arguments])


def fetch() -> None:
    parts = ("hdfs", "common", "hdfs-client")
    fetch_jars(JARS, *(f"org.apache.hadoop:hadoop-{part}:{VERSION}" for part in parts))


def prepare_daemons(folder: Path) -> list[Daemon]:
    """Write the daemons' settings in `folder`/hdfs-conf, and format the NameNode's storage."""
    conf = folder / "hdfs-conf"
    for name in ("hdfs", "datanode", "static"):
        (conf / "webapps" / name).mkdir(parents=True)
    (conf / "log4j.properties").write_text(_LOGGING)
    write_site(conf / "core-site.xml", {"fs.defaultFS": ROOT, "hadoop.tmp.dir": folder / "hdfs"})
    write_site(conf / "hdfs-site.xml", _SETTINGS)
    _make_certificate(conf)
    properties = [f"-Djava.io.tmpdir={folder}", "-Dfile.encoding=UTF-8"]
    java = ["java", "-Xmx384m", *SMALL_JVM, *properties, "-cp", f"{conf}:{JARS}/*"]
    namenode = [*java, "org.apache.hadoop.hdfs.server.namenode.NameNode"]
    datanode = [*java, "org.apache.hadoop.hdfs.server.datanode.DataNode"]
    subprocess.run([*namenode, "-format"], cwd=folder, check=True, capture_output=True)
    return [
        Daemon("namenode", namenode, RPC_PORT),
        Daemon("datanode", datanode, DATANODE_HTTP_PORT),
    ]


def write_site(path: Path, settings: Mapping[str, object]) -> None:
    """Write one of Hadoop's XML files of settings."""
    properties = "".join(
        f"<property><name>{name}</name><value>{escape(str(value))}</value></property>\n"
        for name, value in settings.items()
    )
    path.write_text(f"<configuration>\n{properties}</configuration>\n")


def _make_certificate(conf: Path) -> None:
    """Create a self-signed certificate for swebhdfs://. Clients can trust server.pem."""
    for command in (
        "-genkeypair -keyalg RSA -dname CN=127.0.0.1 -ext san=ip:127.0.0.1",
        "-exportcert -rfc -file server.pem",
    ):
        keytool = f"keytool {command} -keystore server.p12 -storepass {_STORE_PASSWORD}"
        subprocess.run(keytool.split(), cwd=conf, check=True, capture_output=True)
    store = {"location": conf / "server.p12", "password": _STORE_PASSWORD, "type": "pkcs12"}
    write_site(conf / "ssl-server.xml", {f"ssl.server.keystore.{k}": v for k, v in store.items()})


def _serve(command: list[str], folder: Path, has_brokers: bool) -> int:
    environment = {"PATH": os.environ["PATH"]}
    daemons = prepare_daemons(folder) + (brokers.prepare_daemons(folder) if has_brokers else [])
    sandbox.start(daemons, folder, environment)
    os.environ |= ADDRESSES | (brokers.ADDRESSES if has_brokers else {})
    print(f"HDFS is at {ROOT}; logs are in {folder}.", file=sys.stderr)
    return sandbox.supervise(command, daemons, folder, environment)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
