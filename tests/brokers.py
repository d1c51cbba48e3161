"""Ways to use and upset the servers of `python -m servers.brokers`."""

import os
import signal
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx

from servers import LISTEN_TOKEN


def unique_name():
    return f"test-{uuid.uuid4().hex[:12]}"


def wait_until(condition, secs=60):
    deadline = time.monotonic() + secs
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def send_posts(port, posts, client=httpx, timeout=60):
    """Sends posts to a `listen` feed, and returns the response."""
    url, headers = f"http://127.0.0.1:{port}/posts", {"Authorization": f"Bearer {LISTEN_TOKEN}"}
    return client.post(url, json=posts, headers=headers, timeout=timeout)


@contextmanager
def killed(daemon, port=None):
    """Keeps a daemon such as "kafka" dead for the block, after which it listens again."""
    folder = Path(os.environ["RAINBAND_CLUSTER"])
    port = port or int(os.environ[f"RAINBAND_{daemon.upper()}"].rpartition(":")[2])
    (folder / f"{daemon}.down").touch()
    try:
        os.kill(int((folder / f"{daemon}.pid").read_text()), signal.SIGKILL)
        wait_until(lambda: not is_listening(port))
        yield
    finally:
        (folder / f"{daemon}.down").unlink()
        wait_until(lambda: is_listening(port))


@contextmanager
def own_redis(folder, *settings, tls=False):
    """Yields the address of another Redis, which is durable unless the settings say otherwise."""
    port = free_port()
    lines = [f"port 0\ntls-port {port}" if tls else f"port {port}", "bind 127.0.0.1", 'save ""']
    lines += ["appendonly yes", "appendfsync always", *settings]
    (folder / "redis.conf").write_text("\n".join(lines))
    command = ["redis-server", "redis.conf"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(port), secs=10)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()
