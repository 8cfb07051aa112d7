"""Room on Python's stack for deeply nested IR, given back when no thread needs it any more."""

import sys
from _thread import allocate_lock  # `threading` is slow to import
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_FRAMES = 6000  # 30 for each level that `limits` allows

_lock = allocate_lock()
_users = 0
_hosts_limit = 0


@contextmanager
def room_to_recurse() -> Iterator[None]:
    global _users, _hosts_limit
    with _lock:
        if not _users:
            _hosts_limit = sys.getrecursionlimit()
            sys.setrecursionlimit(max(_hosts_limit, _FRAMES))
        _users += 1
    try:
        yield
    finally:
        with _lock, suppress(RecursionError):  # raised if this thread is above the host's limit
            _users -= 1
            if not _users and sys.getrecursionlimit() == _FRAMES:  # else the host chose another
                sys.setrecursionlimit(_hosts_limit)
