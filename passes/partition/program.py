"""What all stages agree on: the entry functions, the one mesh, and the layout of each value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from meshir.dialects import sdy
from meshir.dialects.func import Call, Func, functions
from meshir.dialects.sdy import ManualComputation, MeshOp, resolve_mesh
from meshir.dialects.stablehlo.calls import CustomCall
from meshir.ir.attributes import SymbolRef
from meshir.ir.diagnostics import Error
from meshir.ir.layout import Layout, Scope
from meshir.ir.operation import Operation
from meshir.ir.sharding import Mesh, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import DYNAMIC, TensorType, Type
from meshir.ir.values import Value
from meshir.passes.sharding.data_flow import has_edges
from meshir.passes.sharding.editing import shardings_in

STAYS_GLOBAL = "meshir.stays_global"  # on a function of which only pieces are partitioned


class MeshedModule:
    """A module seen on the mesh that it is partitioned for.

    A sharding on another mesh is read as the nearest one on this mesh, and a maximal one as
    replicated.
    """

    def __init__(self, module: Operation, symbols: SymbolTable) -> None:
        self.symbols = symbols
        defined = [function for function in functions(module) if not function.is_declaration]
        entries = [function for function in defined if function.is_public] or defined[:1]
        if len(entries) > 1:  # JAX writes the comparator of a custom call public
            helpers = {f for op in module.walk() if type(op) is CustomCall for f in op.callees()}
            entries = [entry for entry in entries if entry.sym_name not in helpers] or entries
        self.entries = [entry for entry in entries if STAYS_GLOBAL not in entry.attributes]
        self.scope = self._choose_mesh(module)
        self._layouts: dict[tuple[TensorSharding | None, Type, Scope], Layout] = {}
        self._scopes = dict.fromkeys(self.entries, self.scope)
        self._reached = list(self.entries)

    def functions(self) -> Iterator[tuple[Func, Scope]]:
        """The entry functions, and the callees that `reach` is told of meanwhile."""
        for function in self._reached:
            if len(function.body.blocks) > 1:
                raise function.error("cannot be partitioned, because it has several blocks")
            function.check_returns()
            yield function, self._scopes[function]

    def reach(self, op: Operation, scope: Scope) -> None:
        """Note what `op` calls. Only a plain call passes sharded values."""
        scope = scope if isinstance(op, Call) else scope.all_manual
        for name in op.callees():
            callee = self.symbols.lookup(name, Func)
            if callee is None or callee.is_declaration:
                continue
            if callee not in self._scopes:
                self._scopes[callee] = scope
                self._reached.append(callee)
            elif callee in self.entries or self._scopes[callee] is not scope:
                role = "is an entry" if callee in self.entries else "also runs on other axes"
                problem = f"cannot be partitioned: its callee @{name} {role}, and was not inlined"
                raise op.error(problem).note(callee.location, "the function is declared here")

    def inner_scope(self, op: ManualComputation, scope: Scope) -> Scope:
        """The scope of the body."""
        manual = scope.manual_axes.union(op.manual_axes)
        mesh = op.mesh(self.symbols)
        if mesh is None or mesh is scope.mesh or not op.manual_axes:
            return scope.replace(manual_axes=manual)
        if scope.manual_axes:
            raise op.error("cannot be partitioned: it is on another mesh than the one around it")
        return Scope(mesh, self._name_of(mesh), manual)

    @staticmethod
    def passes_shards(op: Operation) -> bool:
        """Whether `op` only passes values on, as a loop does, so that shards will do for them."""
        if has_edges(type(op)):
            return not isinstance(op, ManualComputation)
        return bool(op.regions) and any(run.is_branch and not run.arguments for run in op.runs())

    def is_native(self, sharding: TensorSharding, scope: Scope) -> bool:
        """Whether a sharding says just what its layout does, and on the same mesh."""
        sizes = (axis.size_in(scope.mesh) for axis in sharding.splitting_axes + sharding.unreduced)
        return resolve_mesh(sharding, self.symbols) is scope.mesh and 1 not in sizes

    def is_literal(self, op: sdy.Collective, scope: Scope) -> bool:
        """Whether a collective does on this mesh what it says. If not, it is a mere reshard.

        The verifier lets an `all_reduce`, for one, take a value that is not partial.
        """
        if not all(self.is_native(x.sharding, scope) for x in (op.tensor, op.result) if x.sharding):
            return False
        before, after = self.layout_of(op.tensor, scope), self.layout_of(op.result, scope)
        match op:
            case sdy.ReplicatedToUnreduced() | sdy.ShardedToUnreduced():
                return True
            case sdy.AllReduce(_, axes):
                summed = axes
            case sdy.ReduceScatter(_, dims):
                summed = tuple(axis for axes in dims for axis in axes)
            case _:
                summed = ()
        return scope.layout(before.dims, after.unreduced + summed, before.reduction) is before

    def layout_of(self, value: Value, scope: Scope) -> Layout:
        try:
            return self.layout(value.sharding, value.type, scope)
        except Error as error:
            raise error.locate(value.location) from None

    def layout(self, sharding: TensorSharding | None, type: Type, scope: Scope) -> Layout:
        key = sharding, type, scope
        layout = self._layouts.get(key)
        if layout is None:
            layout = self._layouts[key] = self._translated(sharding, type, scope)
        return layout

    def signature(self, function: Func, scope: Scope) -> tuple[list[Layout], list[Layout]]:
        """The layouts in which a function takes its arguments and gives its results."""
        scope = scope.all_manual if function.is_declaration else scope
        type = function.function_type
        try:
            return (
                self._at_boundary(function.input_shardings(), type.inputs, scope),
                self._at_boundary(function.output_shardings(), type.results, scope),
            )
        except Error as error:
            raise error.locate(function.location) from None

    def boundary(self, op: ManualComputation, scope: Scope) -> tuple[list[Layout], list[Layout]]:
        """The layouts of operands and results. To a mesh with other axes they pass whole."""
        if self.inner_scope(op, scope).mesh.axes != scope.mesh.axes:
            ins, outs = op.operand_types, op.result_types
            return list(map(scope.replicated, ins)), list(map(scope.replicated, outs))
        return (
            self._at_boundary(op.in_shardings, op.operand_types, scope),
            self._at_boundary(op.out_shardings, op.result_types, scope),
        )

    def body_boundary(
        self, op: ManualComputation, inner: Scope
    ) -> tuple[list[Layout], list[Layout]]:
        """The same as the body sees them."""
        arguments, returned = op.body.signature
        return (
            self._at_boundary(op.in_shardings, arguments, inner),
            self._at_boundary(op.out_shardings, returned, inner),
        )

    def _at_boundary(
        self, shardings: Sequence[TensorSharding | None], types: Sequence[Type], scope: Scope
    ) -> list[Layout]:
        return [self.layout(s, type, scope).dividing(type) for s, type in zip(shardings, types)]

    def _translated(self, sharding: TensorSharding | None, type: Type, scope: Scope) -> Layout:
        if sharding is None or not isinstance(type, TensorType) or sharding.is_fully_replicated:
            return scope.replicated(type)
        layout = scope.nearest(sharding, resolve_mesh(sharding, self.symbols))
        for dim, axes in enumerate(layout.dims):
            if axes and type.shape[dim] == DYNAMIC:
                raise Error.at(
                    None,
                    f"cannot partition {type} as {sharding.spell_body()}: dimension {dim} is "
                    "sharded, so its size must be static",
                )
        return layout

    def _choose_mesh(self, module: Operation) -> Scope:
        """That of hand-written collectives, or else the one on which most data comes and goes."""
        votes = Counter({op.mesh: 0 for op in self.symbols.all(MeshOp) if op.mesh.axes})
        for function in self.entries:
            types = function.function_type.inputs + function.function_type.results
            for sharding, type in zip(
                function.input_shardings() + function.output_shardings(), types
            ):
                if sharding and not sharding.is_fully_replicated and isinstance(type, TensorType):
                    votes[resolve_mesh(sharding, self.symbols)] += abs(type.element_count)
        if len(votes) != 1:
            ops = module.walk()
            manual = (op.mesh(self.symbols) for op in ops if isinstance(op, ManualComputation))
            inline = sorted((resolve_mesh(s, self.symbols) for s in shardings_in(ops)), key=str)
            ranked = (*manual, *(mesh for mesh, _ in votes.most_common()), *inline)
            votes = Counter([next((mesh for mesh in ranked if mesh and mesh.axes), Mesh(()))])
        (mesh,) = votes
        return Scope(mesh, self._name_of(mesh))

    def _name_of(self, mesh: Mesh) -> SymbolRef | Mesh:
        named = (op.sym_name for op in self.symbols.all(MeshOp) if op.mesh is mesh)
        return next(map(SymbolRef, named), mesh)
