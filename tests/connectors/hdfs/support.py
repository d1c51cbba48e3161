"""Ways to upset the HDFS of `python -m servers.hdfs`."""

import os
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from servers import hdfs
from tests.brokers import killed

PORTS = {"namenode": hdfs.HTTP_PORT, "datanode": hdfs.DATANODE_HTTP_PORT}


def conf_folder():
    return Path(os.environ["RAINBAND_CLUSTER"], "hdfs-conf")


def down(daemon):
    return killed(daemon, PORTS[daemon])


@contextmanager
def restarting(daemon):
    """It is dead when the block begins, and comes back by itself."""
    is_dead = threading.Event()

    def restart():
        with down(daemon):
            is_dead.set()

    (thread := threading.Thread(target=restart)).start()
    assert is_dead.wait(60)
    try:
        yield
    finally:
        thread.join()


def hadoop(tool, *args):
    """Run one of Hadoop's own tools, and return what it prints."""
    main = {"dfs": "fs.FsShell", "dfsadmin": "hdfs.tools.DFSAdmin"}[tool]
    java = ["java", *hdfs.SMALL_JVM, "-cp", f"{conf_folder()}:{hdfs.JARS}/*"]
    command = [*java, f"org.apache.hadoop.{main}", *map(str, args)]
    return subprocess.run(command, check=True, capture_output=True).stdout
