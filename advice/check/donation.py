"""Donated arguments whose memory cannot hold the result that was meant to take it over."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from meshir.advice.check.findings import Finding, first_of_each
from meshir.dialects.func import entry_function
from meshir.ir.sharding import spell_axes
from meshir.ir.spelling import bracketed, spell_bytes
from meshir.ir.types import is_static_tensor
from meshir.ir.values import Value
from meshir.passes.inspect.explainer import Explainer
from meshir.passes.inspect.names import holder_of, location_of
from meshir.passes.inspect.replay import Replay
from meshir.passes.planning.memory.reuse import aliased_arguments, donated_arguments
from meshir.passes.planning.op_cost import local_bytes
from meshir.passes.sharding.listener import FunctionResult

_NOTICEABLE = 0.01  # of the memory of all arguments


def donation_findings(explainer: Explainer) -> Iterator[Finding]:
    return first_of_each(_misfits(explainer.replay))


def _misfits(replay: Replay) -> Iterator[tuple[Hashable, Finding]]:
    main = entry_function(replay.copy)
    if main is None or main.is_declaration or not (donated := donated_arguments(main)):
        return
    results = {
        value.index: value
        for value in replay.trace.shardings
        if isinstance(value, FunctionResult)
        and value.function is main
        and is_static_tensor(value.type)
    }
    for index, source in aliased_arguments(main).items():
        argument, result = main.arguments[source], results.pop(index, None)
        donated.remove(source)
        if (
            result
            and is_static_tensor(argument.type)
            and _size(replay, argument) != _size(replay, result)
        ):
            yield _misfit(replay, "donation-mismatch", argument, result, "XLA refuses the program")
    donors: list[Value]
    donors = [
        main.arguments[i] for i in sorted(donated) if is_static_tensor(main.arguments[i].type)
    ]
    # XLA gives any donor to any result of its size, so only those left over on both sides count.
    _, donors, left = _paired(donors, [*results.values()], lambda v: (v.type, _size(replay, v)))
    _, donors, left = _paired(donors, left, lambda value: _size(replay, value))
    pairs = _paired(donors, left, lambda value: value.type)[0]
    pairs.sort(key=lambda pair: -_size(replay, pair[0]))
    held = sum(_size(replay, value) for value in main.arguments if is_static_tensor(value.type))
    is_noticeable = sum(_size(replay, donor) for donor, _ in pairs) >= _NOTICEABLE * held
    for donor, meant in pairs if is_noticeable else ():
        yield _misfit(replay, "unused-donation", donor, meant, "both are kept in memory")


def _paired(
    donors: list[Value], results: list[Value], key: Callable[[Value], Hashable]
) -> tuple[list[tuple[Value, Value]], list[Value], list[Value]]:
    """The pairs with equal keys, in order; and the donors and the results that are left."""
    waiting = defaultdict(list)
    for result in reversed(results):
        waiting[key(result)].append(result)
    pairs = [(donor, free.pop()) for donor in donors if (free := waiting[key(donor)])]
    taken = {value for pair in pairs for value in pair}
    return pairs, [v for v in donors if v not in taken], [v for v in results if v not in taken]


def _misfit(
    replay: Replay, name: str, argument: Value, result: Value, outcome: str
) -> tuple[Hashable, Finding]:
    def state(value: Value) -> str:
        sharding = replay.exported(value)
        axes = sharding.dim_axes if sharding else ((),) * value.rank
        size = spell_bytes(_size(replay, value))
        return f"sharded {bracketed(map(spell_axes, axes))} with {size} on a device"

    written, titles = replay.shown(argument), [replay.label(v) for v in (argument, result)]
    message = (
        f"{titles[0]} is donated, {state(argument)}, but {titles[1]} is {state(result)}, "
        f"so {outcome}; shard the two alike"
    )
    return name, Finding(name, holder_of(written), message, location_of(written))


def _size(replay: Replay, value: Value) -> int:
    return local_bytes(value.type, replay.exported(value), replay.symbols) or 0
