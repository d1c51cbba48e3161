"""Lets the same user's other processes call an embedded job's functions.

A job listens on a local socket, never the network, and lists it in a folder only its user can read.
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

log = logging.getLogger(__name__)

_MAX_MESSAGE_BYTES = 8 * MAX_TEXT_BYTES


def _jobs_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rainband" / "jobs"


@contextmanager
def serving_calls(switchboard: LocalDispatcher) -> Iterator[None]:
    key = secrets.token_hex()
    listing = _jobs_folder() / f"{os.getpid()}-{secrets.token_hex(4)}.json"
    with Listener(backlog=128, authkey=key.encode()) as listener:
        entry = {"address": listener.address, "key": key, "functions": switchboard.functions}
        entry["folder"] = str(Path.cwd())
        try:
            listing.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            listing.touch(mode=0o600)
            listing.write_text(json.dumps(entry))
        except OSError as error:
            log.warning(
                "Callers find a job through %s, which cannot be written (%s): to call this one, "
                "set XDG_CACHE_HOME to another folder.",
                listing.parent,
                error.strerror,
            )
        threading.Thread(target=_accept, args=[listener, switchboard, listing], daemon=True).start()
        try:
            yield
        finally:
            with suppress(OSError, EOFError):
                listing.unlink(missing_ok=True)
                Client(listener.address).close()  # Wakes the thread, which then ends.


def call_local_job(function: str, args: str, timeout: float) -> str:
    jobs = list(_running_jobs())
    offering = [job for job in jobs if function in job["functions"]]
    offering = [job for job in offering if job["folder"] == str(Path.cwd())] or offering
    if len(offering) > 1:
        folders = ", ".join(sorted({job["folder"] for job in offering}))
        raise UsageError(
            f"{len(offering)} running jobs have {function!r}, in {folders}: call from a folder "
            "that has only the one you mean, or stop all but one."
        )
    if not offering:
        known = sorted({name for job in jobs for name in job["functions"]})
        fix = f"use one of {known}" if known else "start one, or name a cluster with --storm"
        raise UsageError(f"No job on this machine has the function {function!r}: {fix}.")
    try:
        with Client(offering[0]["address"], authkey=offering[0]["key"].encode()) as job:
            job.send_bytes(json.dumps([function, args, timeout]).encode())
            reply = json.loads(job.recv_bytes())
    except (OSError, EOFError):
        raise CallError("The call failed: the job has ended") from None
    if "error" in reply:
        raise CallError(reply["error"])
    return str(reply["result"])


def _running_jobs() -> Iterator[dict[str, Any]]:
    for listing in _jobs_folder().glob("*.json"):
        try:
            job = json.loads(listing.read_text())
            Client(job["address"]).close()
        except (ConnectionRefusedError, FileNotFoundError):  # It was killed.
            listing.unlink(missing_ok=True)
        except ValueError:  # It is only just starting.
            continue
        else:
            yield job


def _accept(listener: Listener, switchboard: LocalDispatcher, listing: Path) -> None:
    while listing.exists():
        with suppress(OSError, EOFError, AuthenticationError):
            caller = listener.accept()
            threading.Thread(target=_serve, args=[caller, switchboard], daemon=True).start()


def _serve(caller: "Connection[Any, Any]", switchboard: LocalDispatcher) -> None:
    with caller, suppress(OSError, EOFError):
        try:
            reply = {"result": switchboard.call(*json.loads(caller.recv_bytes(_MAX_MESSAGE_BYTES)))}
        except RainbandError as error:
            reply = {"error": str(error)}
        caller.send_bytes(json.dumps(reply).encode())
