"""The Python files that locations name: whose they are, and what they say."""

from __future__ import annotations

import os
import re
from enum import IntEnum
from functools import lru_cache


class Owner(IntEnum):
    USER = 0
    PACKAGE = 1  # installed, but it may be the user's own model
    FRAMEWORK = 2


_INSTALLED = re.compile(r"(^|/)((site|dist)-packages|_src)/")
# A checkout's examples lie under a framework's name too, so only its own subpackages count.
_FRAMEWORK = re.compile(
    r"-packages/(jax|jaxlib|flax|optax|haiku|equinox|chex|keras|einops|jaxtyping|meshir)/"
    r"|(^|/)((jax|optax|haiku|chex)/_src|jax/experimental|flax/(core|linen|nnx|training))/"
    r"|/lib/python[\d.]+/(?!(site|dist)-packages/)|^<frozen "
)
# In a checkout of meshir, the folders that call JAX to trace a function.
_HOME = os.path.dirname(os.path.dirname(__file__))
_TRACERS = tuple(os.path.join(_HOME, folder, "") for folder in ("frontend", "advice"))
# Without its directory, a framework's file is known by its name and what it defines.
_FRAMEWORK_FILES = {
    r"_(?!_main__)\w+": r".*",  # Optax, Equinox
    r"linear": r"Dense(General)?|Linear(General)?|_?Conv(Transpose|Local)?|Embed|Einsum",
    r"normalization": r"(Batch|Layer|RMS|Group|Instance)Norm|_compute_stats|_normalize|_abs_sq",
    r"attention": r"MultiHead(DotProduct)?Attention|dot_product_attention(_weights)?|\w+_masks?",
    r"recurrent": r"RNN|\w*(LSTM|GRU)Cell|Bidirectional",
    r"pooling|stochastic|dtypes|combinators": r"(\w+_)?pool|Dropout|promote_dtype|Sequential",
    r"axes_scan|lift|iteration|graph(lib)?|autodiff|compilation": (
        r"\w*(scan|vmap|remat|checkpoint|grad_general)|\w+Fn|UpdateContextManager"
    ),
    r"spmd|partitioning": r"_?with_(sharding|logical)_constraint\w*|shard_value",
    r"train_state|optimizer": r"TrainState\.apply_gradients|Optimizer\.update",
    r"base|transform|update|numerics": (
        r"\w+\.<locals>\.(update(_fn)?|<lambda>)|apply_updates|safe_\w+|abs_sq"
    ),
}


@lru_cache(maxsize=4096)
def owner_of(filename: str, function: str = "") -> Owner:
    path = filename.replace("\\", "/")
    if _FRAMEWORK.search(path) or filename.startswith(_TRACERS):
        return Owner.FRAMEWORK
    if _INSTALLED.search(path):
        return Owner.PACKAGE
    is_known = any(
        re.fullmatch(rf"({files})\.py", path) and re.match(rf"({functions})(\.|$)", function)
        for files, functions in _FRAMEWORK_FILES.items()
    )
    return Owner.FRAMEWORK if is_known else Owner.USER


def python_lines(filename: str, beside: str = "") -> list[str]:
    """The lines of a file as it is named, or in the folder of the file `beside`; or none.

    A location may name any path, so nothing is read but Python files and a notebook's cells.
    """
    import linecache

    folder = os.path.dirname(beside)
    for path in (filename, os.path.join(folder, filename), os.path.join(folder, _base(filename))):
        if path.endswith(".py") and os.path.isfile(path):
            linecache.checkcache(path)
            return linecache.getlines(path)
        if "ipy" in path and path in linecache.cache:
            return linecache.getlines(path)
        if _INSTALLED.search(filename):  # a file of that name beside the program is another one
            break
    return []


def _base(filename: str) -> str:
    return re.split(r"[/\\]", filename)[-1]
