import io
import json
import os
import socketserver
import subprocess
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

TOPOLOGIES = Path(__file__).parent / "topologies"
RAINBAND = [sys.executable, "-m", "rainband"]
DRPC_INTERFACE = """
exception Failed { 1: string msg }
service Drpc { string execute(1: string name, 2: string text) throws (1: Failed failed) }
"""


class Probe(socketserver.ThreadingTCPServer):
    """Hears what components tell, by topic, and answers what they ask."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, **answers):
        super().__init__(("127.0.0.1", 0), _Hearing)
        self.heard, self.answers = defaultdict(list), answers
        self.option = f"--option=witness={self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def latest(self, topic):
        return max(self.heard[topic], default=[0])[0]

    def hear(self, topic, count=1):
        """All that was told on a topic, once that is at least `count` things."""
        wait_until(lambda: len(self.heard[topic]) >= count, f"{count} of {topic!r}")
        return list(self.heard[topic])


class _Hearing(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError, ValueError):  # A killed task may leave half a line.
            for topic, facts in map(json.loads, self.rfile):
                if topic == "?":
                    self.wfile.write(json.dumps(self.server.answers[facts[0]]()).encode() + b"\n")
                else:
                    self.server.heard[topic].append(facts)


def wait_until(find, what, secs=120):
    deadline = time.monotonic() + secs
    while not (found := find()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


@contextmanager
def running(job):
    """Yields the future of its report, once it has started. It is stopped on the way out."""
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(job.run)
        try:
            overview_when(job.monitor(), lambda seen: seen.status != "starting")
            yield report
        finally:
            job.stop()
    report.result()


def overview_when(monitor, holds):
    return wait_until(lambda: holds(seen := monitor.overview()) and seen, "the overview")


def command(*args, status=0, cwd=None):
    done = subprocess.run([*RAINBAND, *map(str, args)], capture_output=True, text=True, cwd=cwd)
    assert done.returncode == status, done.stderr
    return done


def cluster_folder():
    return Path(os.environ["RAINBAND_CLUSTER"])


def stats(name):
    return json.loads(command("stats", name, "--json").stdout)["components"]


@contextmanager
def submitted(file, name, *args, cwd=None):
    """On the cluster that RAINBAND_STORM names, with two workers."""
    done = command("submit", TOPOLOGIES / file, "--name", name, "--workers=2", *args, cwd=cwd)
    try:
        yield done
    finally:
        command("kill", name, "--wait=0")


def call_with_stock_client(function, args, secs=60):
    """With a stock Thrift client, and nothing from Nimbus."""
    import thriftpy2.rpc
    from thriftpy2.transport import TFramedTransportFactory

    drpc = thriftpy2.load_fp(io.StringIO(DRPC_INTERFACE), "drpc_thrift")
    options = {"trans_factory": TFramedTransportFactory(), "timeout": secs * 1000}
    with closing(thriftpy2.rpc.make_client(drpc.Drpc, "127.0.0.1", 3772, **options)) as client:
        return client.execute(function, args)


def worker_files(name, pattern):
    return list((cluster_folder() / "logs" / "workers-artifacts").glob(f"{name}-*/*/{pattern}"))


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
