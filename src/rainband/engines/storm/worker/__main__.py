"""The entry point: does the multilang handshake, rebuilds the topology, and runs one task."""

import json
import logging
import os
import signal
import site
import sys
import time
from contextlib import suppress
from pathlib import Path

from rainband.core.errors import RainbandError
from rainband.core.plan import TopologyPlan, make_plan
from rainband.core.runtime.failure import Failure
from rainband.engines.loader import import_topology_module
from rainband.engines.storm import protocol
from rainband.engines.storm.worker.multilang import LogHandler, MultilangPipe, StormClosed
from rainband.engines.storm.worker.runner import BoltRunner, SpoutRunner

_ERROR_REPORT_DELAY_SECS = 20


def main() -> None:
    signal.signal(signal.SIGTERM, _close)
    pipe = MultilangPipe()
    while not (messages := pipe.receive()):
        pass
    ((handshake, _),) = messages
    Path(handshake["pidDir"], str(os.getpid())).touch()
    pipe.finish_handshake()
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[LogHandler(pipe)])
    try:
        plan = _rebuild_plan()
        is_spout = plan.nodes[handshake["context"]["componentid"]].is_spout
        runner = (SpoutRunner if is_spout else BoltRunner)(pipe, plan, handshake)
    except (Exception, SystemExit) as error:
        pipe.report_error(f"{protocol.CANNOT_START} {_explain(error)}")
        # Exiting at once could hide this report behind Storm's own error.
        time.sleep(_ERROR_REPORT_DELAY_SECS)
    else:
        runner.run()


def _rebuild_plan() -> TopologyPlan:
    manifest = protocol.Manifest(**json.loads(Path(protocol.MANIFEST).read_text()))
    if manifest.built_for not in (None, protocol.runtime()):
        raise RainbandError(
            f"The packages are for {manifest.built_for}, but this worker has {protocol.runtime()}: "
            "submit with --python-version and --machine, or with --python."
        )
    environment = Path("..", protocol.ENVIRONMENT).resolve()
    shipped = [*(str(Path(path).absolute()) for path in manifest.import_paths), str(environment)]
    sys.path[:0] = shipped
    # For Python subprocesses of the task, such as the workbook reader.
    os.environ["PYTHONPATH"] = os.pathsep.join([*shipped, os.environ["PYTHONPATH"]])
    site.addsitedir(str(environment))
    Path(manifest.working_folder).mkdir(parents=True, exist_ok=True)
    os.chdir(manifest.working_folder)
    return make_plan(
        getattr(import_topology_module(manifest.module), manifest.attribute), manifest.config
    )


def _explain(error: BaseException) -> str:
    if isinstance(error, RainbandError):
        return str(error)
    return Failure.raised(error).describe("Importing the topology")


def _close(*_: object) -> None:
    raise StormClosed


if __name__ == "__main__":
    with suppress(StormClosed):
        main()
    os._exit(0)  # A thread that the user's code left running must not keep the process alive.
