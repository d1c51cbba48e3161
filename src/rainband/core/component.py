"""`Component`, the base of spouts and bolts, and `Spec`, which adds one to a topology."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from rainband.core.grouping import Grouping
from rainband.core.streams import Stream


@dataclass(frozen=True, eq=False)
class Spec:
    """A component as declared in a topology. `spec["name"]` selects one of its streams."""

    component_class: type["Component"]
    name: str | None
    inputs: "Inputs | None"
    par: int | str
    config: Mapping[str, Any]
    args: Sequence[Any]

    __iter__ = None  # Otherwise Python would iterate by calling __getitem__ endlessly.

    def __getitem__(self, stream: str) -> "StreamRef":
        return StreamRef(self, stream)


class StreamRef(NamedTuple):
    spec: Spec
    stream: str


Inputs = Spec | StreamRef | Sequence[Spec | StreamRef] | Mapping[Any, Grouping]


_LOG_LEVELS = {"trace": logging.DEBUG} | {
    name.lower(): level for name, level in logging.getLevelNamesMapping().items()
}


class Component:
    """A spout or a bolt. Each of the component's tasks has its own instance.

    A task calls its instance from one thread, and expects `emit`, `ack` and `fail` on that thread.
    """

    outputs: ClassVar[Sequence[str | Stream]] = ()
    """The default stream's field names, and any other streams."""
    par: ClassVar[int] = 1
    config: ClassVar[Mapping[str, Any] | None] = None

    # The task sets these before it calls `initialize`.
    topology_name: str
    component_name: str
    task_id: int
    pid: int
    debug: bool
    storm_conf: dict[str, Any]
    context: dict[str, Any]
    logger: logging.Logger
    metrics: dict[str, Any]

    @classmethod
    def spec(
        cls,
        name: str | None = None,
        inputs: Inputs | None = None,
        par: int | str | None = None,
        config: Mapping[str, Any] | None = None,
        args: Sequence[Any] = (),
    ) -> Spec:
        """Return a declaration of this component, to assign to an attribute of a `Topology`.

        Args:
            name: Defaults to the name of the topology's attribute.
            inputs: For a bolt, a list of specs, or a dict from spec to grouping.
            par: The number of tasks, or the key of the setting that holds it.
            config: Settings for this component, which override its class's and the topology's.
            args: Passed to the constructor of each task's instance.
        """
        settings = {**(cls.config or {}), **(config or {})}
        return Spec(cls, name, inputs, cls.par if par is None else par, settings, args)

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        """Called once, before any tuple. Open connections and files here."""

    def close(self) -> None:
        """Called once when the job ends, even by an error, if `initialize` succeeded."""

    def tasks_of(self, component: str) -> list[int]:
        """Return the ids of a component's tasks, lowest first."""
        owners = self.context["task->component"]
        if component not in owners.values():
            raise ValueError(f"the topology has no component {component!r}")
        return sorted(int(task) for task, owner in owners.items() if owner == component)

    def log(self, message: object, level: str | None = None) -> None:
        """Log at "trace", "debug", "info" (the default), "warn" or "error"."""
        self.logger.log(_LOG_LEVELS.get(level or "info", logging.INFO), "%s", message)

    def raise_exception(self, exception: BaseException, tup: object = None) -> None:
        """Report an error that was handled, so that Storm's UI shows it. Nothing is raised."""
        on_tuple = "" if tup is None else f" on {tup!r}"
        self.logger.error("%s%s", type(exception).__name__, on_tuple, exc_info=exception)

    def report_metric(self, name: str, value: object) -> None:
        """Set one of this task's metrics, for `rainband stats` and the job's report."""
        self.metrics[name] = value
