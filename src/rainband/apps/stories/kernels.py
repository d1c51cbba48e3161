"""How the hot loops are compiled, and the array types that they share."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import event
from numba.extending import intrinsic
from numpy.typing import NDArray

log = logging.getLogger(__name__)

Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
Ints = NDArray[np.int64]
SmallInts = NDArray[np.int32]
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Records = NDArray[Any]
"""Of a structured type. A kernel reads a record's fields as attributes."""

FNV_OFFSET = 0x4BF29CE484222325
_signed = cast(Callable[[np.uint64], int], np.int64)

F = TypeVar("F", bound=Callable[..., Any])


class Ragged(NamedTuple):
    """A list of rows for each post: post `i` has `rows[starts[i] : starts[i + 1]]`."""

    starts: Ints
    rows: SmallInts


def kernel(function: F) -> F:
    """Compile on first use, keep the result on disk, and let other threads run meanwhile.

    Numba notices edits only to the kernel's own file: after others, run `make clean`.
    """
    return cast(F, numba.njit(function, cache=True, nogil=True, error_model="numpy"))


def inlined(function: F) -> F:
    """A kernel's helper. It cannot allocate, and so need not count references to its arrays."""
    options: dict[str, Any] = {"forceinline": True, "_nrt": False, "error_model": "numpy"}
    return cast(F, numba.njit(function, **options))


@inlined
def fnv_step(state: int, code: int | np.int64) -> int:
    """One step of the hash FNV-1a. It is unsigned, since signed overflow is undefined in Numba."""
    return _signed(np.uint64(state ^ code) * np.uint64(0x100000001B3))


@inlined
def mix_hash(key: int) -> int:
    """Its upper half depends on all of the key."""
    return _signed(np.uint64(key) * np.uint64(0x2545F4914F6CDD1D))


@inlined
def fast_log(number: np.float32) -> np.float32:
    """Within 0.0001 of the natural logarithm. Unlike that, it can be a vector instruction."""
    bits = np.float32(number).view(np.int32)
    mantissa = np.int32(bits & 0x7FFFFF | 0x3F800000).view(np.float32)
    z = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    series = z * (np.float32(2) + z * z * (np.float32(2 / 3) + z * z * np.float32(0.43)))
    return np.float32(np.int32((bits >> 23) - 127)) * np.float32(0.6931472) + series


def _prefetch(_: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        layout = context.make_array(array)(context, builder, arguments[0])
        index = context.cast(builder, arguments[1], row, numba.intp)
        offset = builder.mul(index, builder.extract_value(layout.strides, 0))
        byte, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        address = builder.gep(builder.bitcast(layout.data, byte), [offset])
        kind = ir.FunctionType(ir.VoidType(), [byte, number, number, number])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        builder.call(hint, [address, number(0), number(3), number(1)])

    return numba.void(array, row), generate


prefetch = cast(Callable[[NDArray[Any], int], None], intrinsic(_prefetch))
"""Inside a kernel, start fetching a row from memory. A row out of range is harmless."""


def _count_bits(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


count_bits = cast(Callable[[int], int], intrinsic(_count_bits))
"""Inside a kernel, how many bits are set."""


class _CompileNotice(event.Listener):
    given = False

    def on_start(self, compiling: Any) -> None:
        ours = compiling.data["dispatcher"].py_func.__module__.startswith("rainband.")
        if ours and not self.given:
            self.given = True
            log.info("Compiling the detector for this machine. Later runs start at once.")

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())  # type: ignore[no-untyped-call]
