"""How long a flow waits between attempts, and when it gives up. No I/O, and time is passed in."""

from rainband.core.backoff import Backoff
from rainband.core.errors import RainbandError

MAX_FRUITLESS_ATTEMPTS = 10
_STEADY_SECS = 600
_BACKOFF = Backoff(initial_secs=0.1, max_secs=5)


class Retries:
    def __init__(self, timeout_secs: float) -> None:
        self.resume_at = 0.0
        self._timeout_secs, self._fruitless = timeout_secs, 0

    @property
    def patience_secs(self) -> float:
        """For how long a batch may go unfinished."""
        return self._timeout_secs * float(2**self._fruitless)

    def note_progress(self) -> None:
        self._fruitless = 0

    def note_failure(self, cause: str, now: float, worked_secs: float) -> None:
        """Raise `RainbandError` if there is no point in another attempt."""
        self._fruitless = 1 if worked_secs > _STEADY_SECS else self._fruitless + 1
        if self._fruitless > MAX_FRUITLESS_ATTEMPTS:
            raise RainbandError(
                f"{cause}. Stopped, after {MAX_FRUITLESS_ATTEMPTS} attempts with no checkpoint."
            )
        self.resume_at = now + _BACKOFF.delay_secs(self._fruitless)
