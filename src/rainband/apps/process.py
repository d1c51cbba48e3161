"""Settings of the interpreter and the allocator that suit the applications."""

import ctypes
import gc
import platform
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_REUSED_BYTES, _LIVE_REUSED_BYTES = 30 << 20, 1 << 20
"""The largest blocks that glibc keeps for use again. That is quicker than asking the system each
time, but over hours the gaps between large ones would add up."""


def tune_process(*, is_live: bool) -> None:
    gc.set_threshold(100_000)  # Their records hold no cycles.
    sys.setswitchinterval(0.002)  # A thread that returns from a kernel should not wait long.
    if platform.libc_ver()[0] == "glibc":
        libc, largest = ctypes.CDLL(None), _LIVE_REUSED_BYTES if is_live else _REUSED_BYTES
        libc.mallopt(_M_MMAP_THRESHOLD, largest)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * largest)
