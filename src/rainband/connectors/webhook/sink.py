"""Sends each row to a webhook, and decides from the response whether to retry."""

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

_MAX_ROW_BYTES = 1 << 20
_BACKOFF = Backoff(initial_secs=0.25, max_secs=60)
_THROTTLE_INTERVAL_SECS, _THROTTLE_DURATION_SECS = 1, 60
_SECS_BETWEEN_WARNINGS = 600
_BAD_ROW_STATUSES = {400, 409, 413, 422}
"""409 may only mean that the row is a duplicate, but nothing proves that it was delivered."""
_TRANSIENT_STATUSES = {0, 408, 425, 429}
_BAD_HOOK_ERRORS = {"invalid_token", "no_active_hooks", "no_service", "no_service_id", "no_team"}
"""Slack errors that blame the hook and not the row, whatever their status."""


def write_webhook(
    url: str | FromEnvironment,
    *,
    timeout_secs: float = 10,
    patience_secs: float = Lag().patience_secs,
    most_unsent: int = Lag().most_rows,
) -> Sink[Any]:
    """POST each row's columns as JSON: in order, at least once, and without backpressure.

    The body's `id` and the header `Idempotency-Key` are the same whenever a row is sent again.
    A row's own `id` becomes `row_id`. A row that the endpoint refuses is a dead letter.

    Args:
        timeout_secs: The timeout for connecting, and for each read of the response.
        patience_secs: At its end, a bounded job gives up once no row has been sent for this long.
        most_unsent: The maximum backlog in rows. Beyond it, the oldest rows become dead letters.
    """
    if not (timeout_secs > 0 and patience_secs >= 0 and most_unsent >= 1):
        raise UsageError(
            "Give write_webhook a timeout_secs and a most_unsent above 0, and a patience_secs of 0 "
            "or more."
        )
    return _WebhookSink(url, timeout_secs, Lag(most_rows=most_unsent, patience_secs=patience_secs))


class _WebhookSink(Sink[Any]):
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
        if len(content := as_json(columns)) > _MAX_ROW_BYTES:
            raise ValueError(f"A row for a webhook may have 1 MiB, not {len(content):,} bytes.")
        return columns

    def open(self, writing: Writing) -> None:
        from rainband.connectors.webhook.client import WebhookClient

        self._id, self._client = writing.id, WebhookClient(self._read_url(), self._timeout_secs)
        self._failures = 0
        self._warned_at: dict[int, float] = {}
        """When each status was last logged, since the last accepted row."""
        self._posted_at = self._rate_limited_at = -math.inf

    def write(self, parcel: Parcel) -> None:
        now = time.monotonic()
        if (
            now - self._rate_limited_at < _THROTTLE_DURATION_SECS
            and now - self._posted_at < _THROTTLE_INTERVAL_SECS
        ):
            raise TryAgain(self._posted_at + _THROTTLE_INTERVAL_SECS - now)
        self._posted_at, key, (row,) = now, f"{self._id}-{parcel.first}", parcel.rows
        columns = {"row_id" if name == "id" else name: value for name, value in row.items()}
        body = as_json({"id": key, **columns})
        response, host = self._client.post(body, key), self._client.host
        if 200 <= response.status < 300:
            if self._warned_at:
                log.info("The webhook at %s accepts rows again.", host)
            self._warned_at.clear()
        elif response.status in _BAD_ROW_STATUSES and response.error not in _BAD_HOOK_ERRORS:
            self._failures = 0
            raise GiveUp(f"The webhook at {host} {response.summary}.")
        else:
            raise TryAgain(self._back_off(response))
        self._failures = 0

    def close(self) -> None:
        self._client.close()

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

    def _back_off(self, response: "WebhookResponse") -> float:
        now = time.monotonic()
        if response.status == 429:
            self._rate_limited_at = now
        if now - self._warned_at.get(response.status, -math.inf) >= _SECS_BETWEEN_WARNINGS:
            self._warned_at[response.status] = now
            log.warning(
                "The webhook at %s %s. Its rows are kept and tried again%s.",
                self._client.host,
                response.summary,
                ""
                if response.status in _TRANSIENT_STATUSES or response.status >= 500
                else ": check its URL",
            )
        self._failures += 1
        return max(_BACKOFF.delay_secs(self._failures), response.retry_after_secs)
