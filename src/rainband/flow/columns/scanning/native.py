"""Loads the kernels as machine code, which Numba compiles once for each user and version.

Loading them from Numba's own cache takes a second, in which they would have scanned a gigabyte.
"""

import ctypes
import secrets
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding as llvm

from rainband.fs.local import cache_folder

_SOURCES = "kernels.py", "templates.py"
_CHECKSUM_BYTES = sha256().digest_size


class NativeKernels:
    """Each kernel takes integers and pointers, returns an integer, and releases the GIL."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(_object_code()))
        self._engine.finalize_object()

    def call(self, name: str, *arguments: Any) -> int:
        """Call a kernel. An array is passed as the address of its data."""
        words = [given if isinstance(given, int) else given.ctypes.data for given in arguments]
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(words))
        return int(signature(self._engine.get_function_address(name))(*words))


def _object_code() -> bytes:
    sources = b"".join(Path(__file__).with_name(name).read_bytes() for name in _SOURCES)
    version = sha256(f"{llvmlite.__version__} {llvm.get_process_triple()}".encode() + sources)
    path = cache_folder() / f"scanner-{version.hexdigest()[:32]}.o"
    with suppress(OSError):
        saved = path.read_bytes()
        if sha256(code := saved[_CHECKSUM_BYTES:]).digest() == saved[:_CHECKSUM_BYTES]:
            return code
    code = _compile()
    with suppress(OSError):  # Then the next process compiles it again.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        (draft := path.with_suffix(f".{secrets.token_hex(4)}")).write_bytes(
            sha256(code).digest() + code
        )
        draft.replace(path)
    return code


def _compile() -> bytes:
    from rainband.flow.columns.scanning.kernels import compiled_kernels

    linked = llvm.parse_assembly("")
    for name, kernel in compiled_kernels().items():
        module = llvm.parse_assembly(kernel.inspect_llvm())
        module.get_function(kernel.native_name).name = name
        linked.link_in(module)
    return bytes(_target_machine().emit_object(linked))


def _target_machine() -> Any:
    """The code uses no feature of this processor, since machines may share a home folder."""
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=3, jit=True)
