"""The archive that each container gets: our sources, the settings and the keys."""

import io
import json
import shlex
import tarfile
from collections.abc import Mapping
from pathlib import Path

from rainband.yarn.distribution import Distribution
from rainband.yarn.plan import Plan

_SOURCES = Path(__file__).with_name("container")


def command(role: str) -> str:
    """YARN shows it, and gives it to a shell unquoted. So all that a user says is in the parcel."""
    return f"sh parcel/start.sh {role} 1><LOG_DIR>/stdout 2><LOG_DIR>/stderr"


def pack(
    plan: Plan,
    distribution: Distribution,
    keys: Mapping[str, bytes],
    application: str,
    urls: Mapping[str, str],
) -> bytes:
    """`urls` are those of the staged "storm", and of the cluster's "folder"."""
    storm = plan.storm_settings(application)
    port = storm["storm.zookeeper.port"]
    master = {
        **urls,
        "zookeeper": ",".join(f"{host}:{port}" for host in storm["storm.zookeeper.servers"]),
        "root": storm["storm.zookeeper.root"],
        "heaps": plan.heaps_mb(has_ui=distribution.has_ui),
        "tls": bool(keys),
        "command": command("supervisor"),
        "memory": plan.supervisor_memory,
        "cores": plan.supervisor_cores,
    }
    variables = {**plan.environment, "STORM_FOLDER": distribution.home}
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    files = {
        "storm.json": json.dumps(storm).encode(),
        "master.json": json.dumps(master).encode(),
        "environment.sh": exports.encode(errors="surrogateescape"),
        **keys,
    }
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for source in _SOURCES.iterdir():
            archive.add(source, source.name)
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o600
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
