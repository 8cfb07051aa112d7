"""Every derivative rule against finite differences, and every batching rule against a loop."""

import pytest
from derive_cases import CASES
from derive_checks import check_batching, check_derivatives, floats_among, program

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.pointwise import Pointwise
from meshir.ir import Operation
from meshir.ir.dialect import loaded_dialect
from meshir.ir.versions import shardy_version
from support import jaxlib_error_line

HOOKS = ("jvp", "vjp", "batch", "decompose")
# The cases that have a loop of their own, or ops that are batched by one.
LOOPING = ("loop", "scan", "chlo-scan", "placement")


def subsets(indices):
    """All of them, and each by itself."""
    return [indices, *([index] for index in indices if len(indices) > 1)]


def assert_jaxlib_reads(module, name):
    """Unless the case has an op that is newer than this jaxlib."""
    if shardy_version() != "0.10" or jaxlib_error_line(str(program(*CASES[name])[0])) is None:
        assert jaxlib_error_line(str(module)) is None


@pytest.mark.parametrize("name", CASES)
def test_derivatives_of_first_and_second_order(name):
    module, main = program(*CASES[name])
    reverse, *_ = (
        check_derivatives(module, main, s) for s in subsets(floats_among(main.arguments))
    )
    check_derivatives(module, reverse)
    assert_jaxlib_reads(module, name)


@pytest.mark.parametrize("name", CASES)
def test_batching(name):
    module, main = program(*CASES[name])
    batched, *_ = (check_batching(module, main, s) for s in subsets(range(len(main.arguments))))
    assert_jaxlib_reads(module, name)
    if not name.startswith(LOOPING):
        assert not any(isinstance(op, hlo.While) for op in batched.walk()), "it fell back on a loop"


def rules_of(cls):
    """What tells this op's rules from those of other ops. Ops that share all of it share a case."""
    rules = {getattr(cls, hook) for hook in HOOKS} - {getattr(Operation, hook) for hook in HOOKS}
    if issubclass(cls, Pointwise) and rules == {Pointwise.jvp, Pointwise.vjp}:
        return cls if any(cls.partials) else None
    return frozenset(rules) or None


def test_every_op_with_a_rule_has_a_case():
    tested = {rules_of(type(op)) for case in CASES.values() for op in program(*case)[0].walk()}
    ops = [
        cls for name in ("stablehlo", "chlo", "sdy") for cls in loaded_dialect(name).ops.values()
    ]
    assert [cls.name for cls in ops if rules_of(cls) not in tested | {None}] == []
