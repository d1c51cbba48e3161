"""Opens a file on Windows with POSIX sharing semantics."""

import ctypes
import os
import sys
from ctypes import wintypes

assert sys.platform == "win32"

import msvcrt  # noqa: E402

_READ, _WRITE, _APPEND = 0x8000_0000, 0x4000_0000, 0x4
_SHARE_READ_WRITE_DELETE = 0x7
_OPEN_EXISTING, _OPEN_ALWAYS = 3, 4

_create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
_create_file.restype = wintypes.HANDLE
_create_file.argtypes = [
    *(wintypes.LPCWSTR, wintypes.DWORD, wintypes.DWORD, wintypes.LPVOID),
    *(wintypes.DWORD, wintypes.DWORD, wintypes.HANDLE),
]


def open_shared(path: str, flags: int) -> int:
    """An `opener` for a file that can be renamed while open, and appended to concurrently."""
    access = _READ | (_APPEND if flags & os.O_APPEND else _WRITE if flags & os.O_RDWR else 0)
    if_missing = _OPEN_ALWAYS if flags & os.O_CREAT else _OPEN_EXISTING
    name = os.fspath(path)
    handle = _create_file(name, access, _SHARE_READ_WRITE_DELETE, None, if_missing, 0, None)
    if handle == wintypes.HANDLE(-1).value:
        error = ctypes.WinError(ctypes.get_last_error())
        error.filename = name
        raise error
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)
