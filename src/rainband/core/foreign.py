"""Java and shell (multilang) components, which Storm runs without Rainband's runtime.

They exchange plain tuples of JSON values with the other components, and run only on Storm.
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
    """The base of the Java and shell components."""

    program: ClassVar[JavaClass | ShellCommand]

    @classmethod
    def _with_program(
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
        """Declare a Java class from the workers' class path. Its constructor gets `args_list`."""
        component = cls._with_program(JavaClass(full_class_name, args_list or ()), outputs)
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
        """Declare a program, run as `command script`.

        A script next to the topology's file is shipped with the topology.
        """
        component = cls._with_program(ShellCommand(command, script), outputs)
        return Spec(component, name, inputs, par, config or {}, ())


class JavaSpout(_Java, Spout): ...


class JavaBolt(_Java, Bolt): ...


class ShellSpout(_Shell, Spout): ...


class ShellBolt(_Shell, Bolt): ...
