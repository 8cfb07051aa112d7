"""NumPy's .npy and .npz files, without pickles, for every element type.

NumPy cannot name bf16 and the other types of ml_dtypes in a file. They are saved as records of one
field, which has the name of the type and holds its bits.
"""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Mapping
from tokenize import TokenError
from typing import IO

import ml_dtypes
import numpy as np

from meshir.ir.arrays import Array, DType
from meshir.ir.diagnostics import Error
from meshir.ir.limits import MAX_ARRAY_BYTES

_DAMAGED = (
    ValueError,
    EOFError,
    MemoryError,
    RuntimeError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def load_arrays(path: str) -> dict[str, Array]:
    """The arrays of an .npz file by name, or that of an .npy file under the name ""."""
    try:
        with open(path, "rb") as file:
            if file.read(6) == np.lib.format.MAGIC_PREFIX:
                file.seek(0)
                return {"": _read_array(file)}
            if not zipfile.is_zipfile(file):
                raise Error.at(
                    None, f"{path} is not an .npy or .npz file; write it with numpy.save"
                )
            with zipfile.ZipFile(file) as archive:
                return dict(_member(archive, entry) for entry in archive.infolist())
    except OSError as problem:
        raise Error.at(None, f"cannot read {path}: {problem.strerror or problem}") from None
    except _DAMAGED as problem:
        pickled = "pickle" in str(problem)
        reason = "it holds pickled Python objects, not numbers" if pickled else problem
        raise Error.at(None, f"cannot read {path}: {reason}") from None


def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> tuple[str, Array]:
    if entry.file_size > MAX_ARRAY_BYTES:
        raise ValueError(f"{entry.filename} is over the limit of {MAX_ARRAY_BYTES >> 30} GiB")
    with archive.open(entry) as file:
        return entry.filename.removesuffix(".npy"), _read_array(file)


def _read_array(file: IO[bytes]) -> Array:
    # NumPy writes float8_e5m2 as `f1`, a name that it refuses to read.
    is_e5m2 = b"{'descr': '<f1'" in file.read(32)
    file.seek(0)
    if is_e5m2:
        file = io.BytesIO(file.read().replace(b"<f1", b"|u1", 1))
    array = np.lib.format.read_array(file, allow_pickle=False)
    return array.view(ml_dtypes.float8_e5m2) if is_e5m2 else _restored(array)


def write_array(file: IO[bytes], array: Array) -> None:
    np.lib.format.write_array(file, _storable(array), allow_pickle=False)


def write_arrays(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_array(member, array)


def typed_as(array: Array, dtype: DType) -> Array:
    """`numpy.save` writes most types of ml_dtypes as bare bytes. Only bf16 takes two of them."""
    if array.dtype != np.dtype(f"V{dtype.itemsize}") or not hasattr(ml_dtypes, dtype.name):
        return array
    if dtype.itemsize == 1:
        problem = f"the file for this {dtype.name} holds bare bytes, which could be of any format"
        advice = 'name the format: numpy.save(path, x.view([(x.dtype.name, "u1")]))'
        raise Error.at(None, problem).note(None, advice)
    return array.view(dtype)


def _storable(array: Array) -> Array:
    name = array.dtype.name
    return array.view([(name, f"u{array.itemsize}")]) if hasattr(ml_dtypes, name) else array


def _restored(array: Array) -> Array:
    match array.dtype.names:
        case (name,) if isinstance(scalar := getattr(ml_dtypes, name, None), type):
            if issubclass(scalar, np.generic) and np.dtype(scalar).itemsize == array.itemsize:
                return array.astype(array.dtype.newbyteorder("="), copy=False).view(scalar)
    return array
