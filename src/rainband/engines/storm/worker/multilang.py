"""Storm's multilang protocol: JSON messages on standard input and output."""

import json
import logging
import os
import select
import sys
import threading
from typing import Any

_END = b"\nend\n"
_READ_BYTES = 1 << 20
_MAX_LOG_CHARACTERS = 16_000
_LEVELS = {logging.DEBUG: 1, logging.INFO: 2, logging.WARNING: 3}


class StormClosed(BaseException):
    """Storm has closed the pipe, or has told this process to terminate."""


class MessageSplitter:
    def __init__(self) -> None:
        self._unfinished = bytearray()

    def add(self, block: bytes) -> list[tuple[Any, int]]:
        """Return the messages that this block completes, each with its size in bytes."""
        searched = max(len(self._unfinished) - len(_END), 0)
        self._unfinished += block
        if self._unfinished.find(_END, searched) < 0:
            return []
        *messages, self._unfinished = self._unfinished.split(_END)
        return [(json.loads(message), len(message)) for message in messages]


class MultilangPipe:
    """Takes over standard input and output. Anything else that is printed goes to Storm's log."""

    def __init__(self) -> None:
        self._input, self._output = os.dup(0), os.fdopen(os.dup(1), "wb", _READ_BYTES)
        self._splitter = MessageSplitter()
        printed, to_log = os.pipe()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor in (1, 2):
            os.dup2(to_log, descriptor)
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8", errors="replace", line_buffering=True)  # type: ignore[union-attr]
        self._forwarder = threading.Thread(target=self._forward, args=[printed], daemon=True)

    def finish_handshake(self) -> None:
        """Send the process id. No other message may be sent before this one."""
        self.send({"pid": os.getpid()})
        self.flush()
        self._forwarder.start()

    def receive(self, timeout: float | None = None) -> list[tuple[Any, int]]:
        """Return the messages that arrive within `timeout`, with their sizes. There may be none."""
        if not select.select([self._input], [], [], timeout)[0]:
            return []
        if not (block := os.read(self._input, _READ_BYTES)):
            raise StormClosed
        return self._splitter.add(block)

    def send(self, message: object) -> None:
        self.send_json(json.dumps(message).encode())

    def send_json(self, message: bytes) -> None:
        try:
            self._output.write(message + _END)  # One write, so threads cannot interleave.
        except BrokenPipeError:
            raise StormClosed from None

    def flush(self) -> None:
        try:
            self._output.flush()
        except BrokenPipeError:
            raise StormClosed from None

    def log(self, text: str, level: int = logging.INFO) -> None:
        self.send(
            {"command": "log", "msg": text[:_MAX_LOG_CHARACTERS], "level": _LEVELS.get(level, 4)}
        )
        self.flush()

    def report_error(self, text: str) -> None:
        """Send an error to Nimbus, which keeps each component's latest errors."""
        self.send({"command": "error", "msg": text[:_MAX_LOG_CHARACTERS]})
        self.flush()

    def _forward(self, descriptor: int) -> None:
        with open(descriptor, encoding="utf-8", errors="replace") as printed:
            while line := printed.readline(_MAX_LOG_CHARACTERS):
                self.log(line.rstrip("\n"))


class LogHandler(logging.Handler):
    """Logs through Storm. Errors, and the runtime's warnings, are reported to Nimbus instead."""

    def __init__(self, pipe: MultilangPipe) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)
        except Exception:
            self.handleError(record)
            return
        min_reported_level = (
            logging.WARNING
            if record.name.startswith(("rainband.core", "rainband.fs"))
            else logging.ERROR
        )
        if record.levelno >= min_reported_level:
            self._pipe.report_error(text)
        else:
            self._pipe.log(text, record.levelno)
