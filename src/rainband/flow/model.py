"""What a flow asks of one large object that sees every record, such as an index."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

T_contra = TypeVar("T_contra", contravariant=True)
U_co = TypeVar("U_co", covariant=True)


class Model(ABC, Generic[T_contra, U_co]):
    """It is checkpointed as a snapshot now and then, and a log of the digests since.

    So the same records must always change it in the same way. An exception stops the job, since
    half a change cannot be undone: clean the records in an earlier step.
    """

    erasures: int = 0
    """Raise it on dropping what must not be kept. That then leaves the store within 15 minutes."""

    @abstractmethod
    def apply(self, record: T_contra) -> U_co:
        """Take in the next record, and return its output."""

    def apply_each(self, records: Sequence[T_contra]) -> Iterator[U_co]:
        """As `apply`, for a batch. Override it to start on one record while another is finished."""
        return map(self.apply, records)

    def digest(self, record: T_contra) -> Any:
        """As much of the record as `absorb` needs, as plain data."""
        return record

    def absorb(self, digest: Any) -> None:
        """Change just as `apply` would. The output is not wanted, so this may be far quicker."""
        self.apply(digest)

    @abstractmethod
    def save(self) -> Any:
        """All that it has learned, as plain data."""

    @abstractmethod
    def restore(self, saved: Any) -> None:
        """Called on a new model, with what `save` returned."""

    def answer(self, question: Any) -> Any:
        """For `DataStream.ask`. It must change nothing."""
        raise NotImplementedError(f"{type(self).__name__} has no answer()")

    def conclude(self) -> Iterable[U_co]:
        """Outputs for whenever the input ends or the job is paused. It must change nothing."""
        return ()

    def metrics(self) -> Mapping[str, Any]:
        """JSON values, for `rainband stats` and a job's report."""
        return {}
