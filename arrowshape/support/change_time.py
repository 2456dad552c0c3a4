"""The time of a file's last change. Unlike that of its modification, tools do not set it back."""

from __future__ import annotations

import sys
import time
from pathlib import Path

_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
"""A file that is written twice within a tick of the disk's clock may show one time for both."""

if sys.platform == "win32":
    import ctypes
    import msvcrt

    _NS_BEFORE_1970 = 11_644_473_600 * 10**9

    def changed_at(path: str | Path) -> int:
        """Python's `st_ctime` is the time of creation here, so `FILE_BASIC_INFO` is asked."""
        times = (ctypes.c_int64 * 5)()
        with Path(path).open("rb") as file:
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
            if not ctypes.windll.kernel32.GetFileInformationByHandleEx(handle, 0, times, 40):
                raise ctypes.WinError()
        return int(times[3]) * 100 - _NS_BEFORE_1970

else:

    def changed_at(path: str | Path) -> int:
        return Path(path).stat().st_ctime_ns


def wait_past(changed: int) -> None:
    """Let the clock pass a file's time of change, so that any later write shows in it."""
    tick = _TICK_NS if changed % 10**9 else _COARSE_TICK_NS
    if abs(age := time.time_ns() - changed) < tick:
        time.sleep((tick - age) / 1e9)
