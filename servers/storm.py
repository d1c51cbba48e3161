"""Runs a command, by default a shell, beside a real Apache Storm cluster, Kafka and Redis.

    python -m servers.storm [COMMAND...]

It needs Linux, Java 17, Maven, OpenSSL and Redis 7. Storm listens on every interface and Nimbus
runs anyone's code, so the cluster and the command share a network that nothing else can reach.
"""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

from servers import LISTEN_TOKEN, brokers, s3, sandbox
from servers.maven import CACHE, SMALL_JVM, fetch_jars
from servers.sandbox import Daemon

VERSION = os.environ.get("STORM_VERSION", "2.8.3")
HOME = CACHE / f"storm-{VERSION}"
NIMBUS_PORT, NIMBUS_TLS_PORT, ZOOKEEPER_PORT, DRPC_PORT = 6627, 6626, 2181, 3772

_PROJECT = Path(__file__).resolve().parents[1]
_DRPC_SERVER = _PROJECT / "src/rainband/engines/yarn/container/rainband/DrpcServer.java"
_STORE_PASSWORD = "for-tests"

TUNING = {
    # Small enough for two cores.
    "worker.childopts": f"-Xmx%HEAP-MEM%m {' '.join(SMALL_JVM)}",
    "topology.worker.logwriter.childopts": f"-Xmx32m {' '.join(SMALL_JVM)}",
    "topology.bolt.wait.progressive.level2.count": 0,
    "topology.bolt.wait.progressive.level3.sleep.millis": 5,
    "topology.spout.wait.progressive.level3.sleep.millis": 10,
    # Detect a dead process quickly, and never blacklist its Supervisor.
    "nimbus.monitor.freq.secs": 2,
    "nimbus.task.timeout.secs": 15,
    "nimbus.task.launch.secs": 40,
    "supervisor.monitor.frequency.secs": 1,
    "supervisor.worker.timeout.secs": 15,
    "supervisor.worker.shutdown.sleep.secs": 1,
    "task.refresh.poll.secs": 2,
    "storm.zookeeper.session.timeout": 8000,
    "blacklist.scheduler.tolerance.count": 1000,
    "executor.metrics.frequency.secs": 2,
}
_SETTINGS = TUNING | {
    "storm.local.hostname": "127.0.0.1",
    **dict.fromkeys(["storm.zookeeper.servers", "nimbus.seeds", "drpc.servers"], ("127.0.0.1",)),
    "nimbus.thrift.tls.port": NIMBUS_TLS_PORT,
    "nimbus.thrift.tls.server.keystore.password": _STORE_PASSWORD,
    "nimbus.thrift.tls.server.truststore.password": _STORE_PASSWORD,
}
_LOGGING = """<Configuration><Appenders><File name="file" fileName="{file}">
<PatternLayout pattern="%d{{HH:mm:ss.SSS}} %p %c{{1}} %m%n"/></File></Appenders>
<Loggers><Root level="info"><AppenderRef ref="file"/></Root></Loggers></Configuration>"""


def main(command: list[str]) -> int:
    if sandbox.is_inside():
        return _serve(command, sandbox.enter())
    sandbox.require(*brokers.TOOLS, "openssl")
    brokers.fetch()
    fetch()
    fetch_jars(HOME / "lib-tls", "org.bouncycastle:bctls-jdk18on:1.82")
    return sandbox.run_in_sandbox([sys.executable, "-m", "servers.storm", *command])


def fetch() -> None:
    """Make HOME a distribution of Storm, though one without the UI."""
    client, server = (f"org.apache.storm:storm-{part}:{VERSION}" for part in ("client", "server"))
    fetch_jars(HOME / "lib-worker", client)
    fetch_jars(HOME / "lib", client, server)


def node_environment(folder: Path) -> dict[str, str]:
    """Return the daemons' environment, which gives workers a Python with no packages."""
    venv.create(folder / "python", symlinks=True)
    java_home = Path(shutil.which("java") or "").resolve().parents[1]
    return {
        "JAVA_HOME": str(java_home),
        "PATH": f"{folder}/python/bin:{java_home}/bin:/usr/bin:/bin",
        "RAINBAND_LISTEN_TOKEN": LISTEN_TOKEN,
        # Beside `servers.s3`, workers find its credentials as they would on a real Supervisor.
        **{name: value for name, value in s3.ADDRESSES.items() if "RAINBAND_S3" in os.environ},
    }


def prepare_zookeeper(folder: Path) -> Daemon:
    (folder / "zoo.cfg").write_text(
        f"dataDir={folder}/zookeeper\nclientPort={ZOOKEEPER_PORT}\ntickTime=1000\n"
        "maxClientCnxns=0\nadmin.enableServer=false\nforceSync=no\n"
    )
    java = ["java", "-Xmx256m", *SMALL_JVM, f"-Djava.io.tmpdir={folder}", "-cp", f"{HOME}/lib/*"]
    main = "org.apache.storm.shade.org.apache.zookeeper.server.ZooKeeperServerMain"
    return Daemon("zookeeper", [*java, main, "zoo.cfg"], ZOOKEEPER_PORT)


def _serve(command: list[str], folder: Path) -> int:
    for name in ("user", "tls", "log4j2", "logs"):
        (folder / name).mkdir()
    _make_certificates(folder / "tls")
    logs = {
        "cluster": "${sys:storm.log.dir}",
        "worker": "${sys:workers.artifacts}/${sys:storm.id}/${sys:worker.port}",
    }
    for name, log_folder in logs.items():
        (folder / "log4j2" / f"{name}.xml").write_text(
            _LOGGING.format(file=f"{log_folder}/${{sys:logfile.name}}")
        )

    environment = node_environment(folder)
    # Workers cannot see the project or the command's files.
    daemons = _daemons(folder, hidden=[folder / "user", _PROJECT]) + brokers.prepare_daemons(folder)
    zookeeper, *others = daemons
    for group in ([zookeeper], others):
        sandbox.start(group, folder, environment)

    os.environ |= brokers.ADDRESSES
    os.environ |= {"RAINBAND_STORM": f"127.0.0.1:{NIMBUS_PORT}", "TMPDIR": str(folder / "user")}
    print(
        f"Storm {VERSION} is at 127.0.0.1:{NIMBUS_PORT}; logs are in {folder}/logs.",
        file=sys.stderr,
    )
    return sandbox.supervise(command, daemons, folder, environment)


def _daemons(folder: Path, hidden: list[Path]) -> list[Daemon]:
    def java(name: str, *main: str, settings: dict[str, object] | None = None) -> list[str]:
        own = {
            "storm.local.dir": str(folder / name),
            "storm.metricstore.rocksdb.location": str(folder / "metrics"),
            "storm.log4j2.conf.dir": str(folder / "log4j2"),
            "nimbus.thrift.tls.server.keystore.path": str(folder / "tls" / "server.p12"),
            "nimbus.thrift.tls.server.truststore.path": str(folder / "tls" / "trusted.p12"),
        }
        (folder / f"{name}.yaml").write_text(json.dumps(_SETTINGS | own | (settings or {})))
        properties = {
            "storm.home": HOME,
            "storm.log.dir": folder / "logs",
            "storm.conf.file": folder / f"{name}.yaml",
            "log4j.configurationFile": folder / "log4j2" / "cluster.xml",
            "logfile.name": f"{name}.log",
            "daemon.name": name,
            "java.security.properties": folder / "java.security",
            "java.io.tmpdir": folder,
        }
        flags = [f"-D{key}={value}" for key, value in properties.items()]
        return [
            "java",
            "-Xmx256m",
            *SMALL_JVM,
            *flags,
            "-cp",
            f"{HOME}/lib/*:{HOME}/lib-tls/*",
            *main,
        ]

    def supervisor(number: int) -> Daemon:
        name, port = f"supervisor{number}", 6627 + number
        slots = [6700 + 10 * number + slot for slot in range(3)]
        settings = {"supervisor.thrift.port": port, "supervisor.slots.ports": slots}
        main = "org.apache.storm.daemon.supervisor.Supervisor"
        return Daemon(name, java(name, main, settings=settings), port, hidden)

    # Storm 2.8.3's TLS port calls a method that Java's own provider has dropped.
    (folder / "java.security").write_text(
        "security.provider.4=org.bouncycastle.jsse.provider.BouncyCastleJsseProvider\n"
        "security.provider.5=SunJSSE\nsecurity.provider.6=SunJCE\n"
        "ssl.KeyManagerFactory.algorithm=PKIX\n"
    )
    return [
        prepare_zookeeper(folder),
        Daemon("nimbus", java("nimbus", "org.apache.storm.daemon.nimbus.Nimbus"), NIMBUS_PORT),
        Daemon("drpc", java("drpc", str(_DRPC_SERVER)), DRPC_PORT),
        supervisor(1),
        supervisor(2),
    ]


def _make_certificates(folder: Path) -> None:
    """Create self-signed server.pem for Nimbus, and client.pem with client.key for its users."""
    commands = [
        f"openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN={name} -out {name}.pem "
        f"-keyout {name}.key -addext subjectAltName=IP:127.0.0.1"
        for name in ("server", "client")
    ] + [
        "openssl pkcs12 -export -in server.pem -inkey server.key -out server.p12 "
        f"-passout pass:{_STORE_PASSWORD}",
        "keytool -importcert -noprompt -file client.pem -keystore trusted.p12 "
        f"-storepass {_STORE_PASSWORD}",
    ]
    for command in commands:
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
