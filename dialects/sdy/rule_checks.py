"""Checking a written sharding rule against the op that carries it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from meshir.ir.sharding_rule import ShardingRule, TensorMapping, factor_name
from meshir.ir.spelling import comma_separated, counted
from meshir.ir.types import Type, is_static_tensor


def rule_problem(rule: ShardingRule, operands: Sequence[Type], results: Sequence[Type]) -> str:
    """What is wrong, to follow the words "sharding rule"; "" if nothing is."""
    return next(_problems(rule, operands, results), "")


def _problems(
    rule: ShardingRule, operands: Sequence[Type], results: Sequence[Type]
) -> Iterator[str]:
    for noun, mappings, types in (
        ("operand", rule.operands, operands),
        ("result", rule.results, results),
    ):
        if len(mappings) != len(types):
            yield f"maps {counted(len(mappings), noun)}, but the op has {len(types)}"
        for index, (mapping, type) in enumerate(zip(mappings, types)):
            yield from _mapping_problems(rule, f"{noun} {index}", mapping, type)
    used = _factors_in(rule.operands + rule.results)
    for factor, size in enumerate(rule.sizes):
        if factor not in used:
            yield f"declares factor {factor_name(factor)}={size}, but puts it on no dimension"
    yield from _mark_problems(rule)


def _mapping_problems(
    rule: ShardingRule, subject: str, mapping: TensorMapping, type: Type
) -> Iterator[str]:
    if not is_static_tensor(type):
        yield f"needs tensors with static shapes, but {subject} is {type}"
    elif len(mapping) != type.rank:
        yield f"maps {counted(len(mapping), 'dimension')} of {subject}, but {type} has {type.rank}"
    seen = set()
    for dim, factors in enumerate(mapping):
        if not factors:
            yield f"gives dimension {dim} of {subject} no factor"
        for factor in factors:
            name = factor_name(factor)
            if factor >= len(rule.sizes):
                yield f"puts factor {name} on {subject}, but gives it no size"
            elif factor in seen:
                yield f"puts factor {name} on {subject} twice"
            elif len(factors) > 1 and rule.sizes[factor] == 1:
                yield f"has a needless factor {name}=1 among those of dimension {dim} of {subject}"
            seen.add(factor)


def _mark_problems(rule: ShardingRule) -> Iterator[str]:
    kinds: dict[int, str] = {}
    for label, factors in rule.marks().items():
        if (right := tuple(sorted(set(factors)))) != factors:
            names = comma_separated(map(factor_name, right))
            yield f"must list each factor once and in order; write {label}={{{names}}}"
        for factor in factors:
            name = factor_name(factor)
            if factor >= len(rule.sizes):
                yield f"lists factor {name} under {label}, but gives it no size"
            elif label != "blocked_propagation" and kinds.setdefault(factor, label) != label:
                yield f"lists factor {name} under both {kinds[factor]} and {label}; choose one"
    for factor in _factors_in(rule.results).intersection(rule.reduction):
        yield f"reduces factor {factor_name(factor)}, so it cannot be on a result"


def _factors_in(mappings: Sequence[TensorMapping]) -> set[int]:
    return {factor for mapping in mappings for factors in mapping for factor in factors}
