"""Gathers that XLA makes for an op that it cannot split, and that no annotation has mended."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from meshir.advice.check.findings import Finding
from meshir.advice.search.dimensions import is_product
from meshir.advice.search.sites import axes_splitting, size_of
from meshir.advice.search.trials import Trial, Workbench
from meshir.dialects.sdy import AllGather, SdyOp
from meshir.dialects.stablehlo import Convolution
from meshir.ir.operation import Operation
from meshir.ir.spelling import counted, spell_bytes
from meshir.passes.inspect.names import ValueNames, python_name
from meshir.passes.inspect.wording import axes_label, op_label
from meshir.passes.origins import origin_of
from meshir.passes.planning.cost import Expense
from meshir.passes.planning.work import Cost

_NOTICEABLE = 0.2  # of the time of products and collectives


def forced_gathers(
    trial: Trial, bench: Workbench, names: ValueNames, large: int
) -> Iterator[Finding]:
    """One finding for each line of Python, the costliest first."""
    alike: dict[Hashable, list[tuple[Expense, Operation]]] = defaultdict(list)
    for op, cost, times in trial.expenses:
        user = _unsplittable_user(op) if isinstance(op, AllGather) and cost.transfers else None
        if user and size_of(op.result) * times >= large:
            place = names.stacks.of(user.location).position or user.location
            alike[place].append((Expense(op, cost, times), user))
    totals = {key: Cost.total(e.cost * e.times for e, _ in found) for key, found in alike.items()}
    for key, cost in sorted(totals.items(), key=lambda item: -item[1].bytes_sent):
        seconds = bench.hardware.transfer_seconds(cost)
        if seconds >= _NOTICEABLE * trial.figures.least_seconds:
            expense, user = max(alike[key], key=lambda found: found[0].cost.bytes_sent)
            value, axes = expense.op.operands[0], next(iter(expense.cost.transfers)).axes
            whole = f"a {value.type} of {spell_bytes(size_of(value))}"
            subject = f"{name}, {whole}," if (name := python_name(value)) else whole
            message = (
                f"{subject} is gathered along {axes_label(axes)} for {op_label(user)}, "
                "which XLA cannot split that way"
            )
            origin = origin_of(user)
            op = origin if isinstance(origin, Operation) else user
            finding = Finding("large-gather", op, message, user.location)
            gathers = counted(sum(cost.transfers.values()), "gather")
            share = f"{cost.bytes_sent / trial.figures.traffic:.0%}"
            finding.cost = (
                f"costs {spell_bytes(cost.bytes_sent)} of traffic a step ({share}) in {gathers}; "
                "no annotation that was tried helps: write the op another way, or in a shard_map"
            )
            yield finding


def _unsplittable_user(gather: AllGather) -> Operation | None:
    """The op that it is made for, if all of that op then runs whole along the gathered axes."""
    gathered = axes_splitting(gather.operands) - axes_splitting(gather.results)
    for user in gather.result.users:
        is_own_need = user.location is gather.location and not isinstance(user, SdyOp)
        could_split = user.is_elementwise or user.runs() or _is_plain_product(user)
        tensors = (*user.operands, *user.results)
        if is_own_need and user.results and not (could_split or gathered & axes_splitting(tensors)):
            return user
    return None


def _is_plain_product(op: Operation) -> bool:
    """It gathers because its operands disagree. A convolution in groups does even if they agree."""
    is_grouped = isinstance(op, Convolution) and op.feature_group_count * op.batch_group_count > 1
    return not is_grouped and any(map(is_product, op.results))
