"""Improving a choice of strategies by moving reshards through the graph.

One node changes its strategy to spare a costly tensor its reshard. That usually puts a cost on
another tensor, so a neighbour there follows suit, and so on. The best point of such a chain is
kept, as in the method of Kernighan and Lin; this finds where in a run of ops a reshard is cheapest.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence

from meshir.passes.partition.costs import Chooser, Tensor, least, running_cost
from meshir.passes.partition.forms import Strategy
from meshir.passes.partition.prices import ONE_BYTE

Move = tuple[Chooser, Strategy]
_LONGEST_CHAIN = 12
_MOST_USERS = 6  # of one tensor, that are asked to follow
_MOST_TRIALS = 10_000  # of moves in new kinds of places, besides one for each tensor
_MOST_PERSISTENT_TRIALS = 500  # its chains are longer, and most of them gain nothing
_LEAST_GAIN = 0.005  # as a share of the cost of the tensor that the search starts from
_WORTH_A_SEARCH = ONE_BYTE / 2  # less is only the price that breaks ties


def improve(tensors: Sequence[Tensor], most_trials: int | None = None) -> None:
    """A quick search from every costly tensor, and then a persistent one from the costliest."""
    budget = _search(tensors, most_trials or _MOST_TRIALS + len(tensors), is_persistent=False)
    _search(tensors, min(budget, _MOST_PERSISTENT_TRIALS), is_persistent=True)


def _search(tensors: Sequence[Tensor], budget: int, is_persistent: bool) -> int:
    """Models repeat themselves, so what a search found is reused wherever things look alike.

    It gives what is left of the budget.
    """
    costly = (tensor for tensor in tensors if tensor.cost() > _WORTH_A_SEARCH)
    pending = deque(sorted(costly, key=Tensor.cost, reverse=True))
    promising: dict[object, Sequence[int]] = {}  # for each kind of place, the moves worth trying
    has_gained = False
    while pending and (budget > 0 or has_gained):
        tensor = pending.popleft()
        if (cost := tensor.cost()) <= _WORTH_A_SEARCH:
            continue
        known = promising.get(place := _surroundings(tensor))
        if known == () or (known is None and budget <= 0):
            continue
        moves, promising[place] = list(_moves(tensor)), ()
        if is_persistent:
            moves += _shifts(tensor)
        for index in known or range(len(moves)):
            chain = _Chain(tensor if is_persistent else None)
            changed = chain.follow(moves[index], _LEAST_GAIN * cost) if index < len(moves) else []
            budget -= 0 if known else chain.trials
            if changed:
                promising[place], has_gained = (index,), True
                pending.extendleft(changed)
            if changed or budget <= 0:
                break
    return budget


def _surroundings(tensor: Tensor) -> object:
    neighbours = (
        (
            node.choice,
            *[(_choice(x.maker), x.layout, *x.wanted) for x in (*node.operands, *node.results)],
        )
        for node in _around(tensor)
        if node.strategies
    )
    return (
        tensor.value.type,
        tensor.layout,
        frozenset(tensor.wanted),
        _choice(tensor.maker),
        *neighbours,
    )


def _choice(node: Chooser) -> Strategy | None:
    return node.choice if node.strategies else None


def _moves(tensor: Tensor) -> Iterator[Move]:
    """Strategies with which the maker or a user of `tensor` comes nearer to the others."""
    maker, made = tensor.maker, tensor.layout
    if maker.strategies:
        slot = len(maker.operands) + tensor.index
        for layout in list(tensor.wanted):
            if layout is not made:
                for strategy in maker.strategies.adopting(maker.choice, slot, layout):
                    if strategy is not maker.choice:
                        yield maker, strategy
    at_hand = list(dict.fromkeys((made, *tensor.wanted)))
    for user, slot in tensor.users[:_MOST_USERS]:
        current = user.choice
        if user.strategies and current.operands[slot] is not made:
            for layout in at_hand:
                if layout is not current.operands[slot]:
                    for strategy in user.strategies.adopting(current, slot, layout):
                        if strategy is not current:
                            yield user, strategy


def _shifts(tensor: Tensor) -> Iterator[Move]:
    """Splits that no neighbour suggests, such as of a table by columns for a lookup of rows.

    An op that maps all its tensors alike has nothing to gain from one.
    """
    for node in _around(tensor):
        if node.strategies and len(set(node.strategies.form.mappings)) > 1:
            yield from ((node, strategy) for strategy in node.strategies.shifted(node.choice))


def _around(tensor: Tensor) -> list[Chooser]:
    return [tensor.maker, *(user for user, _ in tensor.users[:_MOST_USERS])]


class _Chain:
    """It mends the tensors that its moves make costlier, and `goal` while that costs anything."""

    def __init__(self, goal: Tensor | None) -> None:
        self._before: dict[Chooser, Strategy] = {}  # in the order of their moves
        self._first_costs: dict[Tensor, float] = {goal: 0.0} if goal else {}
        self.trials = 1

    def follow(self, move: Move | None, least_gain: float) -> list[Tensor]:
        """Keep the best start of the chain that begins with `move`; give the tensors it touches."""
        change, best, kept = 0.0, -least_gain, 0
        while move is not None and len(self._before) < _LONGEST_CHAIN:
            node, strategy = move
            for tensor in (*node.operands, *node.results):
                if tensor not in self._first_costs:
                    self._first_costs[tensor] = tensor.cost()
            change += _change(move, math.inf)
            self._before[node] = node.choice
            node.switch(strategy)
            if change < best:
                best, kept = change, len(self._before)
            move = self._next_move(change - best)
        moved = list(self._before.items())
        for node, strategy in reversed(moved[kept:]):
            node.switch(strategy)
        return [tensor for node, _ in moved[:kept] for tensor in (*node.operands, *node.results)]

    def _next_move(self, deficit: float) -> Move | None:
        """Mend the tensor that has suffered most, unless mending all cannot make up `deficit`."""
        losses = [(tensor.cost() - first, tensor) for tensor, first in self._first_costs.items()]
        losses = [pair for pair in losses if pair[0] > _WORTH_A_SEARCH]
        if sum(loss for loss, _ in losses) <= deficit:
            return None
        for _, tensor in sorted(losses, key=lambda pair: -pair[0]):
            if moves := [move for move in _moves(tensor) if move[0] not in self._before]:
                self.trials += len(moves)
                return least(moves, _change)
        return None


def _change(move: Move, limit: float) -> float:
    """By how much the total cost would grow, counted no further than `limit`."""
    node, new = move
    old = node.choice
    sides = zip(
        (*node.operands, *node.results),
        (*old.operands, *old.results),
        (*new.operands, *new.results),
    )
    touched = dict.fromkeys([tensor for tensor, a, b in sides if a is not b])
    change = node.weight * (
        running_cost(new, node.stated_work) - running_cost(old, node.stated_work)
    )
    change -= sum([tensor.cost() for tensor in touched])
    if change < limit:
        node.switch(new)
        for tensor in touched:
            if (change := change + tensor.cost()) >= limit:
                break
        node.switch(old)
    return change
