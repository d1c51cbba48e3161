"""A fake of Slack's incoming webhooks, on loopback, written from Slack's documentation.

It accepts header, section, context and divider blocks, and rejects others. It ignores unknown
top-level fields, which the documentation does not cover.
"""

import json
import secrets
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Condition, Event, Thread
from typing import Any, NamedTuple, Self


class Answer(NamedTuple):
    status: int
    """0 closes the connection without a response."""
    body: str = ""
    headers: Mapping[str, str] = {}
    is_endless: bool = False
    """Whether the body repeats for as long as the client reads."""


OK = Answer(200, "ok")
HANG_UP = Answer(0)
INVALID_PAYLOAD = Answer(400, "invalid_payload")
INVALID_TOKEN = Answer(403, "invalid_token")
NO_SERVICE = Answer(404, "no_service")
ROLLUP_ERROR = Answer(500, "rollup_error")
DISCORD_UNKNOWN_WEBHOOK = Answer(404, '{"message": "Unknown Webhook", "code": 10015}')


def mattermost_error(name: str) -> Answer:
    """An unknown hook is "invalid", and an empty message "text". Newer servers say "general"."""
    error = {"id": f"web.incoming_webhook.{name}.app_error", "message": "", "status_code": 400}
    return Answer(400, json.dumps(error))


def discord_last_allowed(secs: float) -> Answer:
    """Discord accepts the message, and says that it allows no other for this long."""
    return Answer(200, "ok", {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset-After": str(secs)})


def rate_limited(secs: int = 1) -> Answer:
    return Answer(429, "rate_limited", {"Retry-After": str(secs)})


class Request(NamedTuple):
    path: str
    key: str | None
    """The Idempotency-Key header, which Slack ignores."""
    payload: Any
    status: int
    time: float
    """By `time.monotonic`."""


class Slack:
    """One webhook, at `url`.

    Attributes:
        faults: Answers for the next requests, one each.
        outage: If set, the answer to every request for which `faults` has none.
        answering: While this event is clear, requests are recorded but not yet answered.
    """

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.faults: deque[Answer] = deque()
        self.outage: Answer | None = None
        self.answering = Event()
        self.answering.set()
        self.secret = secrets.token_hex(12)
        self._path = f"/services/T00000000/B00000000/{self.secret}"
        self._changed = Condition()

    def __enter__(self) -> Self:
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.slack = self
        self.url = f"http://127.0.0.1:{self._server.server_port}{self._path}"
        Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def messages(self) -> list[Any]:
        """The payloads that reached the channel."""
        return [request.payload for request in self.requests if request.status == OK.status]

    def wait_until(self, condition: Callable[[], object], secs: float = 60) -> None:
        """Block until `condition` holds. It is checked after each request."""
        with self._changed:
            if not self._changed.wait_for(condition, secs):
                raise TimeoutError(f"Still waiting after {len(self.requests)} requests.")

    def take(self, path: str, key: str | None, content_type: str, body: bytes) -> Answer:
        payload = None
        with suppress(ValueError):
            payload = json.loads(body.decode()) if content_type == "application/json" else None
        with self._changed:
            if path != self._path:
                answer = INVALID_TOKEN if path.startswith("/services/") else NO_SERVICE
            else:
                answer = (
                    self.faults.popleft()
                    if self.faults
                    else self.outage or validate_message(payload)
                )
            self.requests.append(Request(path, key, payload, answer.status, time.monotonic()))
            self._changed.notify_all()
        self.answering.wait()
        return answer


def validate_message(payload: Any) -> Answer:
    """Return Slack's answer to this message."""
    if not isinstance(payload, dict) or not isinstance(payload.get("text", ""), str):
        return INVALID_PAYLOAD
    blocks, attachments = payload.get("blocks", []), payload.get("attachments", [])
    if not isinstance(blocks, list):
        return Answer(400, "invalid_blocks_format")
    if len(blocks) > 50 or not all(map(_is_block, blocks)):
        return Answer(400, "invalid_blocks")
    if not isinstance(attachments, list):
        return INVALID_PAYLOAD
    if len(attachments) > 100:
        return Answer(400, "too_many_attachments")
    return OK if payload.get("text") or blocks or attachments else Answer(400, "no_text")


def _is_block(block: Any) -> bool:
    match block:
        case {"type": "divider", **others}:
            is_valid = True
        case {"type": "header", "text": {"type": "plain_text"} as text, **others}:
            is_valid = _is_text(text, 150)
        case {"type": "section", "fields": list(fields), **others}:
            is_valid = 0 < len(fields) <= 10 and all(_is_text(item, 2000) for item in fields)
            is_valid &= "text" not in others or _is_text(others.pop("text"), 3000)
        case {"type": "section", "text": text, **others}:
            is_valid = _is_text(text, 3000)
        case {"type": "context", "elements": list(elements), **others}:
            is_valid = 0 < len(elements) <= 10 and all(_is_text(item, 3000) for item in elements)
        case _:
            return False
    return is_valid and others.keys() <= {"block_id"}


def _is_text(text: Any, max_length: int) -> bool:
    match text:
        case {"type": "plain_text" | "mrkdwn" as kind, "text": str(content), **others}:
            option = "emoji" if kind == "plain_text" else "verbatim"
            return 0 < len(content) <= max_length and others.keys() <= {option}
    return False


class _Server(ThreadingHTTPServer):
    slack: Slack


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        headers = self.headers
        with suppress(ConnectionError):  # The client has given up, or was killed.
            body = self.rfile.read(int(headers.get("Content-Length", 0)))
            key, content_type = headers["Idempotency-Key"], headers.get_content_type()
            if (answer := self.server.slack.take(self.path, key, content_type, body)).status:
                self._send(answer)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _send(self, answer: Answer) -> None:
        self.send_response(answer.status)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body.encode())
        while answer.is_endless:
            self.wfile.write(answer.body.encode())
