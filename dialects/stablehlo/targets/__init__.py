"""What meshir knows of each target of `stablehlo.custom_call`, in one record."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NamedTuple

from meshir.dialects.stablehlo.targets import rules, stated
from meshir.ir.effects import PURE, Effect, Effects
from meshir.ir.sharding_rule import PropagationClass
from meshir.ir.types import Shape

Flops = Callable[[Sequence[Shape]], int | None]


class Target(NamedTuple):
    """The defaults describe a target of which nothing is known."""

    run: str = ""  # `module.function` in this package, called as a registered function is
    stands_for: str = ""  # the CHLO op that it is, whose cost and derivatives it shares
    flops: Flops | None = None  # from the static shapes of the operands
    work: stated.StatedWork | None = None  # in place of `flops`, if the call itself tells it
    collective: str = ""  # the kind that it is, of its first operand, in its config's groups
    effects: Effects = PURE  # beside those that `has_side_effect` declares
    # It only tells XLA where or how a value lies, so passes must keep it where it stands.
    is_directive: bool = False

    rule: rules.TargetRule | None = None  # how shardings spread through it in Shardy
    propagation: PropagationClass = PropagationClass.OTHER
    is_local: bool = True  # it gives a block of its results from the blocks that `rule` relates
    has_callback: bool = False  # XLA asks Python how to partition it; its rule only propagates
    core_rank: int = 0  # if not 0, only the dimensions before these last ones may be split

    def function(self) -> Callable[..., object] | None:
        """It is imported only now, as it needs NumPy."""
        module, _, name = (self.run or "kernels.as_op" * bool(self.stands_for)).partition(".")
        return getattr(import_module(f"{__name__}.{module}"), name) if module else None


def _per_element(count: int, operand: int = 0) -> Flops:
    return lambda shapes: count * math.prod(shapes[operand]) if operand < len(shapes) else None


def _cubic(factor: float, operand: int = 0) -> Flops:
    """`factor` times the elements of an operand, times the shorter side of the first matrix."""

    def flops(shapes: Sequence[Shape]) -> int | None:
        elements = _per_element(1, operand)(shapes)
        return elements and int(factor * elements * min(shapes[0][-2:], default=1))

    return flops


def _lapack(names: str, function: str, flops: Flops) -> dict[str, Target]:
    """`names` is that of the routine, or of the real and the complex one."""
    real, _, complex = names.partition(" ")
    routines = ("s" + real, "d" + real, "c" + (complex or real), "z" + (complex or real))
    return {f"lapack_{name}_ffi": Target(f"lapack.{function}", flops=flops) for name in routines}


def _each(names: str, target: Target) -> dict[str, Target]:
    return dict.fromkeys(names.split(), target)


def _cudnn_attention(variants: str) -> dict[str, Target]:
    """The backward pass computes the scores again, and then four gradients."""
    return {
        f"__cudnn$fmha{variant}{direction}{f8}": Target(work=stated.cudnn_attention(products))
        for variant in variants.split()
        for direction, products in (("", 2), ("Backward", 5))
        for f8 in ("", "F8")
    }


FLASH_ATTENTION = "meshir.flash_attention"  # only in predicted programs, which never run
UNKNOWN_TARGET = Target()
_DIRECTIVE = Target("kernels.identity", flops=lambda shapes: 0, is_directive=True)
_PLACEMENT = _DIRECTIVE._replace(rule=rules.pointwise)
_MOVE = _PLACEMENT._replace(propagation=PropagationClass.PASS_THROUGH)
_INTERNAL = Target(rule=rules.internal(rules.pointwise))
# Later calls write into a buffer, so two that start out equal must not become one.
_NEW_BUFFER = Target(flops=lambda shapes: 0, effects=frozenset({Effect("allocation")}))

TARGETS: dict[str, Target] = {
    **_each("Sharding xla.sdy.FuncResultSharding", _DIRECTIVE),
    **_each("LayoutConstraint annotate_device_placement", _PLACEMENT),
    **_each("MoveToDevice MoveToHost", _MOVE),
    "InspectSharding": _PLACEMENT._replace(is_local=False),
    "xla.megascale.provide_metadata": Target(rule=rules.pointwise),
    "CustomSPMDPartitioning": Target(has_callback=True),
    # Buffers.
    "AllocateBuffer": Target("kernels.allocate", flops=lambda shapes: 0),
    "CreateBuffer": _NEW_BUFFER._replace(run="kernels.allocate"),
    "Pin": _NEW_BUFFER._replace(run="kernels.identity"),
    "Unpin": Target("kernels.identity", flops=lambda shapes: 0),
    # Ops that StableHLO lacks.
    "mhlo.erf": Target(stands_for="chlo.erf", rule=rules.pointwise),
    "cpu_digamma_ffi": Target(stands_for="chlo.digamma"),
    "cpu_lgamma_ffi": Target(stands_for="chlo.lgamma"),
    "cpu_csr_sparse_dense_ffi": Target("kernels.sparse_times_dense"),
    "mhlo.topk": Target("kernels.top_k", flops=_per_element(1), rule=rules.top_k),
    "ApproxTopK": Target(
        "kernels.approximate_top_k", flops=_per_element(1), rule=rules.approximate_top_k
    ),
    # Kernels of accelerators.
    "tpu_custom_call": Target(work=stated.pallas),
    FLASH_ATTENTION: Target(work=stated.flash_attention),
    **_cudnn_attention("Softmax ScaleBiasSoftmax SoftmaxDropout ScaleBiasSoftmaxDropout"),
    "ragged_all_to_all": Target(flops=lambda shapes: 0, collective="all_to_all"),
    # Symbolic sizes.
    "shape_assertion": Target("kernels.shape_assertion", flops=lambda shapes: 0),
    "stablehlo.dynamic_approx_top_k": Target("kernels.approximate_top_k"),
    **{
        f"stablehlo.dynamic_{name}": Target("sized.run_sized")
        for name in ("top_k", "rng_bit_generator", "reduce_window")
    },
    # Linear algebra on a CPU, with the leading term of the textbook count for square matrices.
    **_lapack("potrf", "cholesky", _cubic(1 / 3)),
    **_lapack("getrf", "lu", _cubic(2 / 3)),
    **_lapack("geqrf", "qr", _cubic(4 / 3)),
    **_lapack("geqp3", "pivoted_qr", _cubic(4 / 3)),
    **_lapack("orgqr ungqr", "householder_product", _cubic(4 / 3)),
    **_lapack("ormqr unmqr", "householder_multiply", _cubic(2, operand=2)),
    **_lapack("syevd heevd", "eigh", _cubic(9)),
    **_lapack("geev", "eig", _cubic(25)),
    **_lapack("gees", "schur", _cubic(25)),
    **_lapack("gehrd", "hessenberg", _cubic(10 / 3)),
    **_lapack("sytrd hetrd", "tridiagonal", _cubic(4 / 3)),
    **_lapack("gesdd", "svd", _cubic(21)),
    **_lapack("gesvd", "svd", _cubic(21)),
    **_lapack("trsm", "triangular_solve", _cubic(1, operand=1)),
    **_lapack("gtsv", "tridiagonal_solve", _per_element(8, operand=3)),
    "tridiagonal_solve_perturbed_ffi": Target(
        "lapack.perturbed_tridiagonal_solve", flops=_per_element(8, operand=3)
    ),
    # Linear algebra that XLA expands.
    "Cholesky": Target(flops=_cubic(1 / 3), rule=rules.pointwise, core_rank=2),
    "Eigh": Target(flops=_cubic(9), rule=rules.eigh, core_rank=2),
    "Qr": Target(flops=_cubic(4 / 3), rule=rules.qr),
    "ProductOfElementaryHouseholderReflectors": Target(
        flops=_cubic(4 / 3), rule=rules.householder_product
    ),
    # What only XLA's own passes write.
    **_each("X64SplitHigh X64SplitLow", _INTERNAL),
    "X64Combine": Target(rule=rules.internal(rules.x64_combine)),
    "CompactWyHelper": _INTERNAL._replace(core_rank=2),
    "QrDecompositionBlock": Target(rule=rules.internal(rules.qr)),
    "PartialReduce": Target(rule=rules.internal(rules.approximate_top_k)),
    **_each(
        """InvertDiagBlocksLowerTriangular InvertDiagBlocksUpperTriangular _SPMDInternalOp_MultiPad
        _SPMDInternalOp_MultiRotate _SPMDInternalOp_MultiSlice _SPMDInternalOp_RotateRight
        _SPMDInternalOp_Wrap""",
        _INTERNAL._replace(is_local=False),
    ),
}
