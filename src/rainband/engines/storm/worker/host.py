"""The task runtime's host on Storm, which turns sends, acks and failures into multilang."""

import json
import logging
import math
import pickle
import time
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from rainband.core.errors import ComponentError
from rainband.core.plan import Node, TopologyPlan
from rainband.core.runtime.dead_letters import DEAD_LETTERS_URL, DeadLetter
from rainband.core.runtime.frames import ANY_FOREIGN_TASK, Attempt, Frame, Lineage
from rainband.core.runtime.metrics import Stopwatch
from rainband.core.streams import Row
from rainband.engines.dead_letter_file import append_dead_letter
from rainband.engines.storm.drpc import DrpcDispatcher, servers_for_tasks
from rainband.engines.storm.protocol import FRAME_STREAM, READY_STREAM, SECRET_KEY, private_function
from rainband.engines.storm.thrift import decode_struct
from rainband.engines.storm.worker.multilang import MultilangPipe
from rainband.fs import Location, locate

log = logging.getLogger(__name__)

END_OF_INPUT = "."
"""Sent in place of a frame by a task that has finished."""
_AS_LONG = 1 << 32
"""Storm 2.6 and later crash on a task id that parses as an Integer, and narrow a Long to one."""
_HALT_REPORT_SECS = 30
_FRAME_BYTES = 1 << 20
"""A larger frame is split. Storm's queues count frames, and its heap must hold them all."""
_MAX_TUPLE_BYTES = 8 << 20
"""A worker copies a tuple several times, so a much larger one would exhaust its heap."""


class StormHost:
    """One task's host. A receipt is the id of the Storm tuple that carried a frame."""

    has_queues = True

    def __init__(
        self, pipe: MultilangPipe, plan: TopologyPlan, handshake: Mapping[str, Any]
    ) -> None:
        context = handshake["context"]
        owners = sorted((int(task), name) for task, name in context["task->component"].items())
        self.task_ids = {
            name: [task for task, component in owners if component == name] for name in plan.nodes
        }
        self.task_id: int = context["taskid"]
        self.node: Node = plan.nodes[context["componentid"]]
        secret = handshake["conf"].pop(SECRET_KEY)  # The user's code may print the rest.
        self.stats_function = private_function(secret, self.task_id)
        panels = {panel.function: private_function(secret, panel.function) for panel in plan.panels}
        self.calls = DrpcDispatcher(servers_for_tasks(handshake["conf"]), panels)
        self.stopwatch = Stopwatch(self.now)
        self.unsettled: set[str] = set()
        self.unsendable = self.generation = 0
        self.fault: str | None = None
        self._pipe, self._plan = pipe, plan
        self._worker_folder = Path(handshake["pidDir"]).parent
        self._local_tasks = _tasks_of_worker(self._worker_folder)
        foreign = (name for name, node in plan.nodes.items() if node.is_foreign)
        self._foreign_tasks = {ANY_FOREIGN_TASK}.union(*map(self.task_ids.__getitem__, foreign))
        self._halted_at = -math.inf

    now = staticmethod(time.monotonic)

    def wake(self) -> None:
        """Do nothing, since only Storm decides when a spout is polled."""

    def is_local(self, task: int) -> bool:
        return task in self._local_tasks

    def send_tracked(self, task: int, frame: Frame, root: int) -> int:
        return self._emit(task, frame, {"id": f"{self.generation}-{root}"})

    def root_of(self, tuple_id: str) -> int | None:
        """Return a tuple id's root, or None if an earlier instance of the spout sent the tuple."""
        generation, root = map(int, tuple_id.split("-"))
        return root if generation == self.generation else None

    def send(self, task: int, frame: Frame, anchors: Collection[str]) -> None:
        self._emit(
            task, frame, {"anchors": [receipt for receipt in anchors if receipt in self.unsettled]}
        )

    def ack(self, receipt: str) -> None:
        self._settle("ack", receipt)

    def fail(self, receipt: str) -> None:
        self._settle("fail", receipt)

    abandon = fail
    """Storm holds a tuple until it is acked or failed. The spout already knows of the timeout."""

    @property
    def dead_letter_file(self) -> Location:
        logs = (self._worker_folder / "artifacts").resolve()
        default_file = logs / f"dead-letters-{self.task_id}.jsonl"
        return locate(self._plan.config.get(DEAD_LETTERS_URL, default_file))

    def dead_letter(self, dead_letter: DeadLetter) -> None:
        append_dead_letter(path := self.dead_letter_file, dead_letter)
        log.error("A tuple went to the dead letters in %s: %s", path, dead_letter.error)

    def halt(self, error: ComponentError) -> None:
        self.fault = str(error)
        if self.now() - self._halted_at > _HALT_REPORT_SECS:
            self._halted_at = self.now()
            log.error("%s", error)

    def announce_ready(self) -> None:
        self._send_emit({"stream": READY_STREAM}, b"[%d]" % self.task_id)

    def announce_finished(self) -> None:
        consumers = {
            subscription.bolt
            for subscription in self._plan.subscriptions
            if subscription.source == self.node.name
        }
        for task in {
            task for name in consumers for task in self.task_ids[name]
        } - self._foreign_tasks:
            fields = {"stream": FRAME_STREAM, "task": task + _AS_LONG}
            self._send_emit(fields, json.dumps([END_OF_INPUT]).encode())

    def _settle(self, command: str, receipt: str) -> None:
        if receipt in self.unsettled:  # A second ack or fail would crash the worker.
            self.unsettled.remove(receipt)
            self._pipe.send({"command": command, "id": receipt})

    def _emit(self, task: int, frame: Frame, fields: dict[str, Any]) -> int:
        """Emit a frame, and return the number of Storm tuples that carry it."""
        if task != ANY_FOREIGN_TASK:
            fields["task"] = task + _AS_LONG
        if task in self._foreign_tasks:
            plain = list(self._encodable(frame, _encode_as_json))
            for stream, _, values in plain:
                self._send_emit(fields | {"stream": stream}, values)
            return len(plain)
        try:
            parts = list(map(_within_limit, _pickled_parts(frame)))
        except Exception:
            runs = [(stream, [row]) for stream, row, _ in self._encodable(frame, pickle.dumps)]
            sendable = Frame(frame.sender, runs, _without_origin_values(frame.lineage))
            parts = _pickled_parts(sendable) if runs else []
        for part in parts:
            self._send_emit(fields | {"stream": FRAME_STREAM}, b'["%s"]' % b64encode(part))
        return len(parts)

    def _encodable(self, frame: Frame, encode: Any) -> Iterator[tuple[str, Row, bytes]]:
        """Yield the rows that can be encoded. Others become dead letters, as replay cannot help."""
        for stream, rows in frame.runs:
            for row in rows:
                try:
                    content = _within_limit(encode(row))
                except Exception as error:
                    name, cause = self.node.name, f"it cannot be sent to another task: {error}"
                    values = dict(zip(self.node.streams[stream].fields, row, strict=True))
                    self.dead_letter(DeadLetter(name, name, stream, values, cause, "", ()))
                    self.unsendable += 1
                else:
                    yield stream, row, content

    def _send_emit(self, fields: Mapping[str, Any], values: bytes) -> None:
        head = json.dumps({"command": "emit", "need_task_ids": False, **fields})[:-1]
        self._pipe.send_json(b'%s, "tuple": %s}' % (head.encode(), values))


def decode_frame(message: Mapping[str, Any], plan: TopologyPlan) -> Frame:
    """Return the frame in a Storm tuple. Only the topology's own Python tasks may send pickles."""
    if not plan.nodes[message["comp"]].is_foreign:
        frame: Frame = pickle.loads(b64decode(message["tuple"][0]))
        return frame
    runs = [(message["stream"], [tuple(message["tuple"])])]
    return Frame(message["task"], runs, Lineage(Attempt.FIRST))


def _pickled_parts(frame: Frame) -> list[bytes]:
    """Return pickled frames, each of which is small or has only one tuple."""
    content = pickle.dumps(frame, 5)
    parts = frame.split(math.ceil(len(content) / _FRAME_BYTES))
    return [content] if len(parts) == 1 else list(chain.from_iterable(map(_pickled_parts, parts)))


def _within_limit(content: bytes) -> bytes:
    if len(content) > _MAX_TUPLE_BYTES:
        raise ValueError(f"on Storm, a tuple may have up to {_MAX_TUPLE_BYTES >> 20} MiB")
    return content


def _encode_as_json(row: Row) -> bytes:
    return json.dumps(row, allow_nan=False, ensure_ascii=False).encode()


def _without_origin_values(lineage: Lineage) -> Lineage:
    origins = (origin._replace(id=str(origin.id), values={}) for origin in lineage.origins)
    return lineage._replace(origins=tuple(origins))


def _tasks_of_worker(folder: Path) -> set[int]:
    """Return this worker's task ids from its heartbeat file, since multilang omits them."""
    for version in sorted(folder.glob("heartbeats/*.version"), reverse=True):
        with suppress(OSError, LookupError):
            (_, entry), *_ = decode_struct(version.with_suffix("").read_bytes())[1]
            executors = decode_struct(entry[2].encode(errors="surrogateescape"))[3]
            return {task for executor in executors for task in range(executor[1], executor[2] + 1)}
    return set()
