"""Lets other processes of the same user call an embedded job's functions.

A job listens on a local socket, never on the network. It registers the socket's address and key
in a folder that only its user can read.
"""

import json
import logging
import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

from rainband.core.drpc import MAX_TEXT_BYTES
from rainband.core.errors import CallError, RainbandError, UsageError
from rainband.engines.local.dispatcher import LocalDispatcher
from rainband.fs.local import cache_folder

log = logging.getLogger(__name__)

_MAX_MESSAGE_BYTES = 8 * MAX_TEXT_BYTES


def _jobs_folder() -> Path:
    return cache_folder() / "jobs"


@contextmanager
def serving_calls(dispatcher: LocalDispatcher) -> Iterator[None]:
    key = secrets.token_hex()
    registration = _jobs_folder() / f"{os.getpid()}-{secrets.token_hex(4)}.json"
    with Listener(backlog=128, authkey=key.encode()) as listener:
        entry = {"address": listener.address, "key": key, "functions": dispatcher.functions}
        entry["folder"] = str(Path.cwd())
        try:
            registration.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            registration.touch(mode=0o600)
            registration.write_text(json.dumps(entry))
        except OSError as error:
            log.warning(
                "Callers find a job through %s, which cannot be written (%s): to call this one, "
                "set XDG_CACHE_HOME to another folder.",
                registration.parent,
                error.strerror,
            )
        threading.Thread(
            target=_accept, args=[listener, dispatcher, registration], daemon=True
        ).start()
        try:
            yield
        finally:
            with suppress(OSError, EOFError):
                registration.unlink(missing_ok=True)
                Client(listener.address).close()  # Unblocks the accepting thread, which then ends.


def call_local_job(function: str, args: str, timeout: float) -> str:
    jobs = list(_running_jobs())
    candidates = [job for job in jobs if function in job["functions"]]
    candidates = [job for job in candidates if job["folder"] == str(Path.cwd())] or candidates
    if len(candidates) > 1:
        folders = ", ".join(sorted({job["folder"] for job in candidates}))
        raise UsageError(
            f"{len(candidates)} running jobs have {function!r}, in {folders}: call from a folder "
            "that has only the one you mean, or stop all but one."
        )
    if not candidates:
        known = sorted({name for job in jobs for name in job["functions"]})
        fix = f"use one of {known}" if known else "start one, or name a cluster with --storm"
        raise UsageError(f"No job on this machine has the function {function!r}: {fix}.")
    try:
        with Client(candidates[0]["address"], authkey=candidates[0]["key"].encode()) as job:
            job.send_bytes(json.dumps([function, args, timeout]).encode())
            reply = json.loads(job.recv_bytes())
    except (OSError, EOFError):
        raise CallError("The call failed: the job has ended") from None
    if "error" in reply:
        raise CallError(reply["error"])
    return str(reply["result"])


def _running_jobs() -> Iterator[dict[str, Any]]:
    for registration in _jobs_folder().glob("*.json"):
        try:
            job = json.loads(registration.read_text())
            Client(job["address"]).close()
        except (ConnectionRefusedError, FileNotFoundError):  # The job was killed.
            registration.unlink(missing_ok=True)
        except ValueError:  # The job is still writing its registration.
            continue
        else:
            yield job


def _accept(listener: Listener, dispatcher: LocalDispatcher, registration: Path) -> None:
    while registration.exists():
        with suppress(OSError, EOFError, AuthenticationError):
            caller = listener.accept()
            threading.Thread(target=_serve, args=[caller, dispatcher], daemon=True).start()


def _serve(caller: "Connection[Any, Any]", dispatcher: LocalDispatcher) -> None:
    with caller, suppress(OSError, EOFError):
        try:
            reply = {"result": dispatcher.call(*json.loads(caller.recv_bytes(_MAX_MESSAGE_BYTES)))}
        except RainbandError as error:
            reply = {"error": str(error)}
        caller.send_bytes(json.dumps(reply).encode())
