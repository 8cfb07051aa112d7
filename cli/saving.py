"""Writing a file whole or not at all, while it stays the same file in every other way."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import BinaryIO


def saving(path: str) -> AbstractContextManager[BinaryIO]:
    """A regular file changes only if the `with` block succeeds. Raises `OSError`."""
    try:
        old = os.stat(path)
    except FileNotFoundError:
        return _replacing(os.path.realpath(path), None)
    if (descriptor := _descriptor_named_by(path)) is not None:
        return open(descriptor, "wb", closefd=False)  # to open it anew would undo the shell's >>
    if not stat.S_ISREG(old.st_mode):  # a device or a pipe
        return open(path, "wb")
    if not (old.st_mode & 0o222 and os.access(path, os.W_OK)):  # root has access to anything
        raise PermissionError(errno.EACCES, "it is read-only")
    return _replacing(os.path.realpath(path), old)


def _descriptor_named_by(path: str) -> int | None:
    """1 for /dev/stdout, and so on."""
    folder, name = os.path.split(path)
    if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
        return int(name)
    if os.path.islink(path):
        return _descriptor_named_by(os.path.join(folder, os.readlink(path)))
    return None


@contextmanager
def _replacing(path: str, old: os.stat_result | None) -> Iterator[BinaryIO]:
    """Rename a new file onto the old, which survives a crash; failing that, write in place."""
    partial = os.path.join(os.path.dirname(path), f".meshir-{os.urandom(6).hex()}.partial")
    with ExitStack() as cleanup:
        cleanup.callback(_remove, partial)
        try:
            file = cleanup.enter_context(open(partial, "xb"))
            can_rename = old is None or _pass_for(partial, path, old)
        except OSError:
            if old is None:
                raise
            can_rename = False
        if can_rename:
            yield file
            file.close()
            os.replace(partial, path)
        else:
            yield (content := io.BytesIO())
            _overwrite(path, content.getvalue())


def _pass_for(partial: str, path: str, old: os.stat_result) -> bool:
    """Give `partial` the owner and permissions of `path`; whether it can then take its place."""
    import shutil  # slow, as it loads every compressor

    new = os.stat(partial)
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        os.chown(partial, old.st_uid, old.st_gid)
    shutil.copystat(path, partial)
    os.utime(partial)
    return old.st_nlink == 1 and old.st_dev == new.st_dev


def _overwrite(path: str, content: bytes) -> None:
    def put(data: bytes) -> None:
        with open(path, "r+b") as file:
            file.write(data)
            file.truncate()

    with open(path, "rb") as file:
        before = file.read()
    try:
        put(content)
    except BaseException:
        put(before)  # a full disk still has room for this, as nothing was cut off
        raise


def _remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)
