"""The verifier: structure, dominance, isolation, terminators, and each op's own rules."""

from __future__ import annotations

from collections.abc import Container, Hashable
from functools import cache
from weakref import WeakKeyDictionary

from meshir.ir.blocks import Block, Region
from meshir.ir.diagnostics import Diagnostic, Error
from meshir.ir.dialect import loaded_dialect
from meshir.ir.dominance import dominator_tree
from meshir.ir.invariants import check_fields, check_inferred_types, check_regions
from meshir.ir.limits import MAX_ERRORS, bulk_work
from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING
from meshir.ir.symbols import OpT, SymbolTable, symbol_name
from meshir.ir.values import Value
from meshir.ir.versions import shardy_version

# For the body of each module, by Shardy's version: the signatures that passed `verify` and `infer`.
_passed: WeakKeyDictionary[Region, dict[str, set[Hashable]]] = WeakKeyDictionary()


def verify(root: Operation) -> None:
    """Raise an `Error` with every independent fault in `root`."""
    if faults := find_faults(root):
        raise Error(faults)


def find_faults(root: Operation, lost_symbols: Container[str] = ()) -> list[Diagnostic]:
    """A check that needs one of the `lost_symbols`, which could not be read, is left out."""
    if not isinstance(root, Operation):
        found = type(root).__name__
        raise Error.at(
            None, f"expected a module, as meshir.parse gives, not a value of type {found}"
        )
    verifier = _Verifier(root, lost_symbols)
    with bulk_work():
        verifier.check_op(root, set())
    return (verifier.faults + verifier.faulty_calls)[:MAX_ERRORS]


class _Verifier:
    def __init__(self, root: Operation, lost_symbols: Container[str]) -> None:
        self.faults: list[Diagnostic] = []
        self.faulty_calls: list[Diagnostic] = []  # they come last, as the callee may be at fault
        self._lost_symbols = lost_symbols
        self._symbols = SymbolTable.around(root)
        by_version = _passed.setdefault(root.regions[0], {}) if root.regions else {}
        self._valid = by_version.setdefault(shardy_version(), set())
        # The values that dominate the op being checked. Those from outside the root are trusted.
        self._visible = {v for region in root.regions if root.block for v in region.captures()}
        self._malformed: set[Operation] = set()
        self._unsharded = cache(lambda attributes: attributes.without((SHARDING,)))

    def check_op(self, op: Operation, valid_in_block: set[Hashable]) -> None:
        try:
            if op.regions:
                self._check_op_with_regions(op)
            elif (signature := op.signature()) not in valid_in_block:
                self._check_attributes(op)
                if signature not in self._valid and not self._is_valid_unsharded(op, signature):
                    self._check_declaration(op)
                    op.verify()
                    check_inferred_types(op)
                    self._valid.add(signature)
                valid_in_block.add(signature)
        except _AlreadyReported:
            return
        except Error as error:
            self.faults += error.locate(op.location).diagnostics
            return
        try:
            op.verify_in_context(self._symbols)
        except _AlreadyReported:
            pass
        except Error as error:
            faults = self.faulty_calls if op.callees() else self.faults
            faults += error.locate(op.location).diagnostics

    def _is_valid_unsharded(self, op: Operation, signature: tuple[object, ...]) -> bool:
        """An op that only gained shardings needs no check but that of the `sdy` dialect."""
        if SHARDING not in op.attributes.entries:
            return False
        return (signature[0], self._unsharded(op.attributes), *signature[2:]) in self._valid

    def _check_op_with_regions(self, op: Operation) -> None:
        """The op's own fault comes first, but does not hide those inside it."""
        faults_before = len(self.faults)
        try:
            self._check_attributes(op)
            check_regions(op)
            if (signature := op.signature()) not in self._valid:
                self._check_declaration(op)
                op.verify()
            op.verify_before_regions(self._symbols)
        except _AlreadyReported:
            self._malformed.add(op)
        except Error as error:
            self.faults += error.locate(op.location).diagnostics
            self._malformed.add(op)
        self._check_regions(op)
        if len(self.faults) > faults_before or op in self._malformed:
            raise _AlreadyReported
        if signature not in self._valid:
            check_inferred_types(op)
            self._valid.add(signature)

    def _check_declaration(self, op: Operation) -> None:
        if op.is_registered:
            check_fields(op)

    def _check_attributes(self, op: Operation) -> None:
        for name in op.attributes.entries:
            if "." in name and (dialect := loaded_dialect(name.partition(".")[0])):
                dialect.verify_op_attribute(op, name, self._symbols)

    def _check_regions(self, op: Operation) -> None:
        outer = self._visible, self._symbols
        if op.is_isolated:
            self._visible = set()
        if op.is_symbol_table:
            self._symbols = _Symbols(op, self._lost_symbols)
        for region in op.regions:
            if len(region.blocks) == 1:
                self._visible.difference_update(self._check_block(region.block, op))
            elif region.blocks:
                self._check_control_flow(region, op)
        self._visible, self._symbols = outer

    def _check_control_flow(self, region: Region, owner: Operation) -> None:
        """Go down the dominator tree, so that the visible values are those that dominate."""
        tree = dominator_tree(region)
        pending: list[Block | list[Value]] = [region.block]
        while pending:
            item = pending.pop()
            if isinstance(item, Block):
                pending += [self._check_block(item, owner), *reversed(tree[item])]
            else:
                self._visible.difference_update(item)
        # Anything dominates a block that cannot be reached.
        everything = [value for block in region.blocks for value in _defined_in(block)]
        for block in region.blocks:
            if block not in tree:
                self._visible.update(everything)
                self._check_block(block, owner)
        self._visible.difference_update(everything)

    def _check_block(self, block: Block, owner: Operation) -> list[Value]:
        """Check the ops, and give the values that the block made visible."""
        visible = self._visible
        defined: list[Value] = list(block.arguments)
        is_only_block = block.region is not None and len(block.region.blocks) == 1
        # In a module, and perhaps in an unknown op, the order of ops means nothing.
        unordered = owner.is_symbol_table or (not owner.is_registered and is_only_block)
        visible.update(_defined_in(block) if unordered else defined)
        valid_in_block: set[Hashable] = set()
        holds_symbols, faults = owner.is_symbol_table, self.faults
        for op in block:
            if faults and len(faults) >= MAX_ERRORS:
                break
            if not visible.issuperset(op.operands):
                self.faults += _undominated(op, visible).diagnostics
            if (op.is_terminator or op.successors) and not self._check_terminator(op, owner):
                continue
            self.check_op(op, valid_in_block)
            if holds_symbols:
                self._check_symbol(op)
            visible.update(op.results)
            defined += op.results
        return defined

    def _check_terminator(self, op: Operation, owner: Operation) -> bool:
        """Whether the terminator's own rules should be checked: they may rely on its parent."""
        if owner in self._malformed:
            return False
        assert op.block is not None and op.block.region is not None
        if op.next is not None:
            problem = "must be the last op in its block"
        elif op.successors and op.is_registered:
            problem = "takes no successors"
        elif op.block.region.block in op.successors:
            problem = "cannot jump to the entry block of its region"
        else:
            return True
        self.faults += op.error(problem).diagnostics
        return False

    def _check_symbol(self, op: Operation) -> None:
        name = symbol_name(op)
        if name is not None and (first := self._symbols.symbols[name]) is not op:
            error = op.error(f"defines @{name} a second time")
            self.faults += error.note(first.location, "first defined here").diagnostics


class _AlreadyReported(Exception):
    pass


class _Symbols(SymbolTable):
    def __init__(self, root: Operation, lost: Container[str]) -> None:
        super().__init__(root)
        self._lost = lost

    def lookup(self, name: str, cls: type[OpT]) -> OpT | None:
        op = super().lookup(name, cls)
        if op is None and name in self._lost:
            raise _AlreadyReported
        return op


def _defined_in(block: Block) -> list[Value]:
    return [*block.arguments, *(result for op in block for result in op.results)]


def _undominated(op: Operation, visible: set[Value]) -> Error:
    index, value = next((i, v) for i, v in enumerate(op.operands) if v not in visible)
    subject = f"operand {index}" + (f" (%{value.name})" if value.name else "")
    if value.block is None:
        return op.error(f"{subject} comes from an op that is in no block")
    problem = "is used where its definition does not dominate"
    for outer in op.ancestors() if op.ancestor_in(value.block) else ():
        if value.block.parent_op is outer:
            problem = "is used before it is defined"
            break
        if outer.is_isolated:
            problem = f"is defined outside the enclosing '{outer.name}'; pass it in as an operand"
            break
    return op.error(f"{subject} {problem}").note(value.location, "defined here")
