"""The interface of one large stateful object that sees every record, such as an index."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

T_contra = TypeVar("T_contra", contravariant=True)
U_co = TypeVar("U_co", covariant=True)


class Model(ABC, Generic[T_contra, U_co]):
    """Checkpointed as an occasional snapshot, and a log of the records' digests since then.

    So the same records must always change a model in the same way. An exception stops the job,
    because half a change cannot be undone: clean the records in an earlier step.
    """

    erasures: int = 0
    """Increment this after erasing private data. The store is then purged within 15 minutes."""

    @abstractmethod
    def apply(self, record: T_contra) -> U_co:
        """Process the next record, and return its output."""

    def apply_each(self, records: Sequence[T_contra]) -> Iterator[U_co]:
        """Like `apply`, for a batch. Override it to overlap the work on successive records."""
        return map(self.apply, records)

    def digest(self, record: T_contra) -> Any:
        """Return as much of the record as `absorb` needs, as plain data."""
        return record

    def absorb(self, digest: Any) -> None:
        """Change the model just as `apply` would. No output is needed, so this may be faster."""
        self.apply(digest)

    @abstractmethod
    def save(self) -> Any:
        """Return the model's whole state, as plain data."""

    @abstractmethod
    def restore(self, saved: Any) -> None:
        """Called on a new model, with what `save` returned."""

    def answer(self, question: Any) -> Any:
        """Answer a record of `DataStream.ask`. This must not change the model."""
        raise NotImplementedError(f"{type(self).__name__} has no answer()")

    def conclude(self) -> Iterable[U_co]:
        """Return outputs for when the input ends or the job pauses, without changing the model."""
        return ()

    def metrics(self) -> Mapping[str, Any]:
        """Return JSON values for `rainband stats` and a job's report."""
        return {}
