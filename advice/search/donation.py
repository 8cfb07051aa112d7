"""Which arguments a step returns updated, so that their memory could be given to the results."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping

from meshir.advice.search.dimensions import Dimensions
from meshir.advice.search.sites import size_of
from meshir.advice.search.trials import Trial, Workbench
from meshir.ir.values import Value
from meshir.passes.inspect.names import jax_name
from meshir.passes.planning.memory.reuse import aliased_arguments, donated_arguments


def root_name(name: str) -> str:
    """The parameter of the Python function: `state` for `state.params['up']`."""
    return re.split(r"[.\[]", name)[0]


def donations(
    bench: Workbench, dimensions: Dimensions, trial: Trial, large: int
) -> Iterator[Mapping[int, int]]:
    """For each Python argument with a large leaf that is updated: the results for its leaves."""
    entry = trial.entry
    donated, taken = donated_arguments(entry), aliased_arguments(entry)
    kept = [argument for argument in bench.entry.arguments if argument.index not in donated]
    forms = [(value.type, _axes(value)) for value in entry.arguments]
    free = defaultdict(list)
    for index, (value, written) in enumerate(zip(entry.body.returned, entry.output_shardings())):
        if index not in taken:
            axes = written.dim_axes if written and written.splitting_axes else ()
            free[value.type, axes if written else _axes(value)].append(index)
    unpaired, pairs = set(kept), dict[Value, int]()
    for form, results in free.items():
        for index in results:
            returned = bench.entry.body.returned[index]
            earlier = dimensions.earlier(returned) if size_of(returned) >= large else ()
            fitting = (v for v in earlier if v in unpaired and forms[v.index] == form)
            if found := next(fitting, None):
                unpaired.remove(found)
                pairs[found] = index
    leaves = defaultdict(list)
    for argument in kept:
        leaves[root_name(jax_name(argument) or "") or argument].append(argument)
    paired = set(pairs.values())
    spare = {form: deque(i for i in results if i not in paired) for form, results in free.items()}
    for arguments in leaves.values():
        if not unpaired.issuperset(arguments):
            for argument in arguments:  # JAX donates all leaves, and pairs them in their order
                if argument in unpaired and spare.get(forms[argument.index]):
                    pairs[argument] = spare[forms[argument.index]].popleft()
            yield {argument.index: pairs[argument] for argument in arguments if argument in pairs}


def _axes(value: Value) -> object:
    return value.sharding.dim_axes if value.sharding and value.sharding.splitting_axes else ()
