"""Sends each row to a webhook, and decides what its answers mean."""

import logging
import math
import os
import time
from typing import TYPE_CHECKING, Any

from rainband.connectors.environment import FromEnvironment
from rainband.core.backoff import Backoff
from rainband.core.errors import UsageError
from rainband.flow.sink import GiveUp, Lag, Parcel, Sink, TryAgain, Writing
from rainband.formats.serialization import as_columns, as_json

if TYPE_CHECKING:
    from rainband.connectors.webhook.client import WebhookResponse

log = logging.getLogger(__name__)

_ROW_BYTES = 1 << 20
_BACKOFF = Backoff(initial_secs=0.25, max_secs=60)
_PACE_SECS, _PACED_FOR_SECS = 1, 60
_SECS_BETWEEN_WARNINGS = 600
_BAD_ROW = {400, 409, 413, 422}
"""409 may only mean that the row is a repeat, but nothing proves that it was delivered."""
_PASSING = {0, 408, 425, 429}
_BAD_HOOK = {"invalid_token", "no_active_hooks", "no_service", "no_service_id", "no_team"}
"""These say nothing against the row, whatever their status."""


def write_webhook(
    url: str | FromEnvironment,
    *,
    timeout_secs: float = 10,
    patience_secs: float = Lag().patience_secs,
    most_unsent: int = Lag().most_rows,
) -> Sink[Any]:
    """POST each row's columns as JSON: in order, at least once, and never holding up the flow.

    The body's `id` and the header `Idempotency-Key` are the same whenever a row is sent again.
    A row's own `id` becomes `row_id`. A row that the endpoint refuses is a dead letter.

    Args:
        timeout_secs: For connecting, and for each part of an answer.
        patience_secs: A finite job waits at its end until no row has left for so long.
        most_unsent: With more rows than this waiting, the oldest become dead letters.
    """
    if not (timeout_secs > 0 and patience_secs >= 0 and most_unsent >= 1):
        raise UsageError(
            "Give write_webhook a timeout_secs and a most_unsent above 0, and a patience_secs of 0 "
            "or more."
        )
    return _Webhook(url, timeout_secs, Lag(most_rows=most_unsent, patience_secs=patience_secs))


class _Webhook(Sink[Any]):
    kind = "webhook"

    def __init__(self, url: str | FromEnvironment, timeout_secs: float, lag: Lag) -> None:
        from rainband.connectors.webhook.client import checked_url  # httpx is slow to import.

        if not isinstance(url, FromEnvironment):
            checked_url(url := str(url))
        self._url, self._timeout_secs, self.lag = url, timeout_secs, lag

    def prepare(self, row: Any) -> dict[str, Any]:
        columns = as_columns(row)
        if "id" in columns and "row_id" in columns:
            raise ValueError("A row for a webhook may have an id or a row_id, but not both.")
        if len(content := as_json(columns)) > _ROW_BYTES:
            raise ValueError(f"A row for a webhook may have 1 MiB, not {len(content):,} bytes.")
        return columns

    def open(self, writing: Writing) -> None:
        from rainband.connectors.webhook.client import WebhookClient

        self._id, self._endpoint = writing.id, WebhookClient(self._read_url(), self._timeout_secs)
        self._failures = 0
        self._warned_at: dict[int, float] = {}
        """By status, since the last row that was accepted."""
        self._posted_at = self._limited_at = -math.inf

    def write(self, parcel: Parcel) -> None:
        now = time.monotonic()
        if now - self._limited_at < _PACED_FOR_SECS and now - self._posted_at < _PACE_SECS:
            raise TryAgain(self._posted_at + _PACE_SECS - now)
        self._posted_at, key, (row,) = now, f"{self._id}-{parcel.first}", parcel.rows
        columns = {"row_id" if name == "id" else name: value for name, value in row.items()}
        body = as_json({"id": key, **columns})
        reply, host = self._endpoint.post(body, key), self._endpoint.host
        if 200 <= reply.status < 300:
            if self._warned_at:
                log.info("The webhook at %s takes rows again.", host)
            self._warned_at.clear()
        elif reply.status in _BAD_ROW and reply.error not in _BAD_HOOK:
            self._failures = 0
            raise GiveUp(f"The webhook at {host} {reply.summary}.")
        else:
            raise TryAgain(self._back_off(reply))
        self._failures = 0

    def close(self) -> None:
        self._endpoint.close()

    def check_for_cluster(self) -> None:
        if not isinstance(self._url, FromEnvironment):
            raise UsageError(
                "The webhook's URL is a secret, and would travel to Storm: write "
                'FromEnvironment("NAME") in its place, and set that variable for each Supervisor.'
            )

    def _read_url(self) -> str:
        if not isinstance(self._url, FromEnvironment):
            return self._url
        if not (name := self._url.variable).isidentifier():  # It may be the URL itself.
            raise UsageError("Give FromEnvironment the name of a variable that has the URL.")
        if name not in os.environ:
            raise UsageError(f"Set the environment variable {name} to the webhook's URL.")
        return os.environ[name]

    def _back_off(self, reply: "WebhookResponse") -> float:
        now = time.monotonic()
        if reply.status == 429:
            self._limited_at = now
        if now - self._warned_at.get(reply.status, -math.inf) >= _SECS_BETWEEN_WARNINGS:
            self._warned_at[reply.status] = now
            log.warning(
                "The webhook at %s %s. Its rows are kept and tried again%s.",
                self._endpoint.host,
                reply.summary,
                "" if reply.status in _PASSING or reply.status >= 500 else ": check its URL",
            )
        self._failures += 1
        return max(_BACKOFF.delay_secs(self._failures), reply.retry_after_secs)
