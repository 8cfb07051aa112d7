"""The fusion that all of XLA's back ends share, which decides what is ever stored.

A kernel is an op that must write its result, with the loop ops that feed it. Products, reductions
and collectives always write theirs, and products and collectives read their operands from memory.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

from meshir.dialects import sdy
from meshir.dialects import stablehlo as hlo
from meshir.dialects.builtin import Module
from meshir.dialects.func import functions
from meshir.dialects.stablehlo.base import is_integer
from meshir.dialects.stablehlo.contraction import Product
from meshir.dialects.stablehlo.pointwise import Approximated
from meshir.dialects.stablehlo.trip_counts import counting_ops
from meshir.ir.blocks import Block, ValueMap
from meshir.ir.operation import Access, Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.passes.base import Pass, requires
from meshir.passes.kernels import KERNEL_PREFIX
from meshir.passes.optimize.signatures import drop_carried_values
from meshir.passes.planning.exchanges import stated_exchanges
from meshir.passes.planning.fusion.groups import Group
from meshir.passes.planning.fusion.outline import Outliner
from meshir.passes.planning.fusion.traits import Role, is_plain, is_splat, role_of
from meshir.passes.planning.op_cost import is_free

_MOST_OPS = 256  # in one kernel
_MOST_COPIES = 16  # of an op that reads an array
_LONGEST_RECIPE = 32  # ops, for a value that is made from constants alone


class FuseAsXla(Pass[Module]):
    """Makes kernels of ops as XLA does, and leaves them in the order of their last ops."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        fusion = Fusion(self.symbols)
        for function in list(functions(root)):
            if len(function.body.blocks) == 1 and not function.sym_name.startswith(KERNEL_PREFIX):
                fusion.run(function.body.block)


class Fusion:
    """Fuses a block and those that it runs.

    Afterwards `groups` has what became of the ops of each block. `renamed` has the results that
    kernels have taken over, and `made_anew` the value that each copy of a generated one stands for.
    """

    def __init__(self, symbols: SymbolTable) -> None:
        self._outliner = Outliner(symbols)
        self._roles: dict[Operation, Role | None] = {}
        self._like_ops: dict[Hashable, Role | None] = {}
        self._recipes: dict[Value, Sequence[Operation]] = {}
        self.groups: dict[Block, list[Group]] = {}
        self.renamed: ValueMap = {}
        self.made_anew: ValueMap = {}

    def run(self, outermost: Block) -> None:
        blocks = [outermost]
        for block in blocks:
            for op in block:
                self._classify(op)
            blocks += _blocks_run_by(block)
        for block in reversed(blocks):  # an outer op may have lost its last user by then
            for op in reversed(block):
                if op.is_unused and (self._roles[op] or _is_filled(op)):
                    op.erase()
            self.groups[block] = groups = _Sweep(block, self._roles).run()
            self._outliner.rewrite(block, groups, self.renamed)

    def _classify(self, op: Operation) -> None:
        if op.regions or isinstance(op, sdy.SdyOp):
            role = _role(op)
        elif (role := self._like_ops.get(key := op.signature())) is None:
            role = self._like_ops[key] = _role(op)
        role = self._roles.setdefault(op, role)
        if isinstance(op, hlo.While):
            self._capture_generated(op)
            self._roles.update(dict.fromkeys(counting_ops(op)))  # the trip count stays readable
        for index, value in enumerate(op.operands):
            if value in self._recipes and value.rank and (value.block is not op.block or op.runs()):
                op.set_operand(index, self._generate(value, op))
        if _is_filled(op) or (role is Role.LOOP and not _is_expensive(op)):
            self._note_recipe(op)

    def _note_recipe(self, op: Operation) -> None:
        """Masks and arrays of one number are made where they are needed, not kept till then."""
        recipe: dict[Operation, None] = {}
        for value in op.operands:
            if value in self._recipes:
                recipe.update(dict.fromkeys(self._recipes[value]))
            elif not is_splat(value):
                return
        if len(recipe) < _LONGEST_RECIPE:
            self._recipes[op.results[0]] = [*recipe, op]

    def _generate(self, value: Value, user: Operation) -> Value:
        assert user.block is not None
        mapping: ValueMap = {}
        for op in self._recipes[value]:
            self._roles[user.block.insert(op.clone(mapping), user)] = self._roles[op]
        self.made_anew.update((new, old) for old, new in mapping.items())
        self._recipes[mapping[value]] = [made.op for made in mapping.values() if made.op]
        return mapping[value]

    def _capture_generated(self, loop: hlo.While) -> None:
        body = loop.body
        fixed = [
            result.index
            for result, start, end in zip(loop.results, loop.operands, body.returned)
            if end is body.arguments[result.index]
            and start in self._recipes
            and start.rank
            and (start.type, start.sharding) == (result.type, result.sharding)
        ]
        for index in fixed:
            for value in (loop.results[index], *(r.arguments[index] for r in loop.regions)):
                value.replace_uses(loop.operands[index])
        if fixed:
            drop_carried_values(loop, set(fixed))


class _Sweep:
    """From the end of a block backwards, each op joins the kernels that read it or starts one."""

    def __init__(self, block: Block, roles: dict[Operation, Role | None]) -> None:
        self._block, self._roles = block, roles
        self._holders: dict[Operation, list[Group]] = {}
        self._updated = {op.operands[0] for op in block if op.access is Access.UPDATE}
        self._repeated: set[tuple[Operation, Group]] = set()  # computed more than once an element

    def run(self) -> list[Group]:
        groups = []
        for position, op in reversed(list(enumerate(self._block))):
            role, readers = self._roles[op], self._readers(op)
            holders = self._takers(op, readers) if role is Role.LOOP else []
            self._repeated.update((op, group) for group in holders if readers[group])
            if not holders or len(holders) < len(readers):
                groups.append(home := Group(op, position, 0, is_kernel=False))
                home.outputs.update(op.results)
                holders.append(home)
            self._holders[op] = holders
            for group in holders if role else ():
                group.ops[op] = None
            if role and role is not Role.LOOP:
                holders[0].anchors[op] = role
        return groups[::-1]

    def _readers(self, op: Operation) -> dict[Group, bool]:
        """The groups that use `op`, and whether each wants an element many times over."""
        found: dict[Group, bool] = {}
        for value in op.results if self._roles[op] is Role.LOOP else ():
            for user, _ in value.uses:
                outer = user if user.block is self._block else user.ancestor_in(self._block)
                assert outer is not None
                spreads = self._roles[outer] is Role.LOOP and _spreads(outer, value)
                for group in self._holders[outer]:
                    found[group] = found.get(group) or spreads or (outer, group) in self._repeated
        return found

    def _takers(self, op: Operation, readers: dict[Group, bool]) -> list[Group]:
        willing = [group for group in readers if self._can_hold(group, op)]
        if not willing or (op.access is Access.WINDOW and op.operands[0] in self._updated):
            return []  # a slice is taken at once, or its source could not be written in place
        if len(willing) < len(readers) and _turns_a_product(op):
            return []  # XLA folds it into the product, so only this form is kept
        if _is_expensive(op):
            return willing if len(readers) == 1 and not readers[willing[0]] else []
        if len(readers) == 1 or _is_generator(op):
            return willing
        if len(willing) > _MOST_COPIES:
            return []
        if op in self._masks:
            return willing
        far = [group for group in readers if self._levels[group.root] > self._levels[op]]
        if sum(not _is_spread(value) for value in set(op.operands)) > 1:
            # Copies would read more than the op writes, and keep all of that alive.
            return willing if not far and len(willing) == len(readers) else []
        if any(isinstance(value.op, sdy.AllSlice) for value in op.operands):
            return willing  # each reader cuts its part anew, which keeps the whole array alive
        # A reduction may be a library call, so recomputing for a later one cannot be counted on.
        is_summed_later = any(self._roles[group.root] is Role.REDUCTION for group in far)
        return [] if is_summed_later and op.flops() else willing

    def _can_hold(self, group: Group, op: Operation) -> bool:
        role = self._roles[group.root]
        if role is None or (len(group.ops) == 1 and is_free(group.root)):
            return False
        if role is Role.CONTRACTION:
            return _is_load(op)
        return len(group.ops) < _MOST_OPS or _is_generator(op)

    @cached_property
    def _masks(self) -> set[Operation | None]:
        """The ops that spread and compare indices, as those of a one-hot do."""
        found: set[Operation | None] = set()
        for op in self._block:
            if self._roles[op] is Role.LOOP and all(
                value.op in found
                or is_splat(value)
                or (is_integer(value.element_type) and _spreads(op, value))
                for value in op.operands
            ):
                found.add(op)
        return found

    @cached_property
    def _levels(self) -> dict[Operation | None, int]:
        """The most products, collectives and the like on any path that leads to each op."""
        levels: dict[Operation | None, int] = {}
        for op in self._block:
            before = max([levels.get(value.op, 0) for value in op.operands], default=0)
            is_wall = op.operands and self._roles[op] in (None, Role.CONTRACTION)
            levels[op] = before + bool(is_wall)
        return levels


def _blocks_run_by(block: Block) -> Iterator[Block]:
    for op in block:
        if op.regions and op.runs() and not isinstance(op, hlo.AsyncStart):
            yield from (region.block for region in op.regions if len(region.blocks) == 1)


def _role(op: Operation) -> Role | None:
    if isinstance(op, sdy.Reshard | sdy.ShardingConstraint):
        role = Role.LOOP if op.operands[0].sharding is op.result.sharding else None
    else:
        role = Role.LOOP if isinstance(op, sdy.AllSlice) else role_of(op)
    if role is None or not is_plain(op) or stated_exchanges(op):
        return None
    inner = (inner for region in op.regions for inner in region.walk())
    captured = op.captured_values()
    return (
        role if all(map(is_splat, captured)) and not any(o.own_effects() for o in inner) else None
    )


def _is_filled(op: Operation) -> bool:
    """Whether `op` is a constant array of one number."""
    return not op.operands and len(op.results) == 1 and is_splat(op.result) and op.result.rank > 0


def _is_expensive(op: Operation) -> bool:
    """Whether XLA would rather store the result than compute any element twice."""
    if isinstance(op, hlo.Divide | hlo.Remainder):
        divisor = op.operands[1]
        while isinstance(divisor.op, hlo.BroadcastInDim):
            divisor = divisor.op.x
        return not is_splat(divisor)
    if isinstance(op, Approximated):
        return not isinstance(op, hlo.Sine | hlo.Cosine)
    return isinstance(op, hlo.Power | hlo.Atan2 | hlo.Gather) or op.name.startswith("chlo.")


def _is_load(op: Operation) -> bool:
    """Whether a product can do this as it reads an operand: turn a matrix over, or widen it."""
    if isinstance(op, hlo.Convert):
        return op.operands[0].element_type.bit_width < op.result.element_type.bit_width
    return isinstance(op, hlo.Transpose) and op.result.rank == 2


def _turns_a_product(op: Operation) -> bool:
    return isinstance(op, hlo.Transpose) and isinstance(op.x.op, Product) and len(op.x.uses) == 1


def _spreads(op: Operation, operand: Value) -> bool:
    if isinstance(op, hlo.Concatenate | hlo.Pad):
        return False
    return op.results[0].tensor_type.element_count > operand.tensor_type.element_count


def _is_generator(op: Operation) -> bool:
    """Whether `op` makes much out of little, as a broadcast and an iota do."""
    return all(is_splat(value) or _spreads(op, value) for value in op.operands)


def _is_spread(value: Value) -> bool:
    op = value.op
    return not value.rank or isinstance(op, hlo.BroadcastInDim | hlo.Iota) or is_splat(value)
