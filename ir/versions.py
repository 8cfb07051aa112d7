"""Every difference between the versions of Shardy that meshir can follow."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from meshir.ir.diagnostics import Error


class Shardy(NamedTuple):
    """How the Shardy in one jaxlib behaves. The defaults are the newest one's."""

    # The verifier and the sharding rules:
    reductions_add_unreduced_axes: bool = False  # an `all_reduce` may, beyond its operand's
    marks_factors: bool = True  # rules say which factors cannot be split, or need an exchange
    has_map_rule: bool = True  # shardings cross `stablehlo.map`
    has_internal_call_rules: bool = False  # for the custom calls that only XLA's own passes make
    # Import and propagation:
    single_device_mesh: str = "single_device"  # what a lifted mesh of one device is called
    splits_named_computations: bool = False  # one of constants counts as a constant expression
    ignores_open_shardings: bool = True  # a constraint overrides a sharding that is open and empty
    puts_unreduced_on_edges: bool = False  # a constraint gives those axes to its input's edge
    propagates_in_callees: bool = True  # calls stay calls, rather than being written in place
    fills_entry_results: bool = True  # one without a sharding takes that of the returned value
    # Export:
    exports_barriers: bool = False  # `sdy.propagation_barrier` outlasts the export pipeline
    exports_inline_meshes: bool = True  # `sdy-export-pipeline` ends by inlining them
    # Resolving permutation factors spares local pads, and covers reshapes and concatenations.
    permutes_precisely: bool = True
    # Explicit reshards:
    confines_ops_to_one_mesh: bool = True  # each change of mesh or device gets its own reshard
    names_reductions: bool = True  # an `all_reduce` says sum, max or min; other combiners get none
    major_factors_divide: bool = True  # a factor with a minor one behind it is never padded
    spreads_displaced_axes: bool = True  # those of replicated factors go to different dimensions


SHARDY_VERSIONS = {
    "0.10": Shardy(
        reductions_add_unreduced_axes=True,
        marks_factors=False,
        has_map_rule=False,
        has_internal_call_rules=True,
        single_device_mesh="maximal_mesh",
        splits_named_computations=True,
        ignores_open_shardings=False,
        puts_unreduced_on_edges=True,
        propagates_in_callees=False,
        fills_entry_results=False,
        exports_barriers=True,
        exports_inline_meshes=False,
        permutes_precisely=False,
        confines_ops_to_one_mesh=False,
        names_reductions=False,
        major_factors_divide=False,
        spreads_displaced_axes=False,
    ),
    "0.12": Shardy(),
}
DEFAULT_SHARDY_VERSION = "0.12"
_VARIABLE = "MESHIR_SHARDY_VERSION"

_chosen: ContextVar[str | None] = ContextVar("shardy_version", default=None)


def shardy_version() -> str:
    """The version in force: that of `using_shardy`, else the environment's, else the default."""
    return _chosen.get() or _known(os.environ.get(_VARIABLE) or DEFAULT_SHARDY_VERSION, _VARIABLE)


def shardy() -> Shardy:
    """The switches in force. Whatever remembers an answer that they decide must key it on them."""
    return SHARDY_VERSIONS[shardy_version()]


@contextmanager
def using_shardy(version: str | None) -> Iterator[None]:
    """Follow `version` within the block; None keeps the one in force."""
    token = _chosen.set(shardy_version() if version is None else _known(version, "shardy_version"))
    try:
        yield
    finally:
        _chosen.reset(token)


def _known(version: str, source: str) -> str:
    if version not in SHARDY_VERSIONS:
        choices = " or ".join(map(repr, SHARDY_VERSIONS))
        raise Error.at(None, f"{source} must be {choices}, not {version!r}")
    return version
