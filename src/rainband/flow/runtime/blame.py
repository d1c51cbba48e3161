"""Names the step whose code stopped the job."""

from collections.abc import Iterator
from contextlib import contextmanager

from rainband.core.errors import ComponentError, RainbandError, UsageError
from rainband.core.runtime.diagnosis import Failure
from rainband.state.plain import NotPlainError


@contextmanager
def blaming(step: object) -> Iterator[None]:
    try:
        yield
    except NotPlainError as error:
        raise UsageError(f"{step}: {error}") from None
    except RainbandError:
        raise
    except (Exception, SystemExit) as error:
        raise ComponentError(Failure.raised(error).describe(str(step))) from error
