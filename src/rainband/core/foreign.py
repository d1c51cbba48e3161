"""Components that Storm runs by itself: Java classes, and programs that speak multilang.

They exchange plain tuples of JSON values with the rest, and run only on Storm.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from rainband.core.bolt import Bolt
from rainband.core.component import Component, Inputs, Spec
from rainband.core.spout import Spout
from rainband.core.streams import Stream


@dataclass(frozen=True)
class JavaClass:
    name: str
    args: Sequence[Any]


@dataclass(frozen=True)
class ShellCommand:
    command: str
    script: str


class Foreign(Component):
    program: ClassVar[JavaClass | ShellCommand]

    @classmethod
    def _running(
        cls, program: JavaClass | ShellCommand, outputs: Sequence[str | Stream] | None
    ) -> type[Component]:
        return type(cls.__name__, (cls,), {"program": program, "outputs": outputs or cls.outputs})


class _Java(Foreign):
    @classmethod
    def spec(  # type: ignore[override]
        cls,
        name: str | None = None,
        *,
        full_class_name: str,
        args_list: Sequence[Any] | None = None,
        inputs: Inputs | None = None,
        par: int = 1,
        config: Mapping[str, Any] | None = None,
        outputs: Sequence[str | Stream] | None = None,
    ) -> Spec:
        """The class must be on the workers' class path. Its constructor gets `args_list`."""
        component = cls._running(JavaClass(full_class_name, args_list or ()), outputs)
        return Spec(component, name, inputs, par, config or {}, ())


class _Shell(Foreign):
    @classmethod
    def spec(  # type: ignore[override]
        cls,
        name: str | None = None,
        *,
        command: str,
        script: str,
        inputs: Inputs | None = None,
        par: int = 1,
        config: Mapping[str, Any] | None = None,
        outputs: Sequence[str | Stream] | None = None,
    ) -> Spec:
        """Workers run `command script`. A script beside the topology's file travels with it."""
        component = cls._running(ShellCommand(command, script), outputs)
        return Spec(component, name, inputs, par, config or {}, ())


class JavaSpout(_Java, Spout): ...


class JavaBolt(_Java, Bolt): ...


class ShellSpout(_Shell, Spout): ...


class ShellBolt(_Shell, Bolt): ...
