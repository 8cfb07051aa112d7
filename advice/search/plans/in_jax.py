"""A plan's shardings as JAX's pytrees, and its program as a function that `jax.jit` takes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from meshir.advice.search.sites import spec_of
from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.dialects.stablehlo.calls import CustomCall
from meshir.ir.arrays import dtype_of
from meshir.ir.diagnostics import Error
from meshir.ir.sharding import Mesh, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType, Type
from meshir.passes.manager import PassManager
from meshir.passes.sharding.importing.inline_meshes import InlineMeshes

if TYPE_CHECKING:
    import jax

    from meshir.frontend.tracing import PythonInterface


class InJax:
    """`module` is the planned one, and `program` with `examples` what it was imported from."""

    def __init__(
        self,
        module: Module,
        mesh: Mesh,
        interface: PythonInterface,
        program: Any,
        examples: Sequence[object],
        own_mesh: object,
    ) -> None:
        self._module, self._mesh, self._interface = module, mesh, interface
        self._program, self._examples, self._own_mesh = program, examples, own_mesh
        self._entry = SymbolTable(module).get("main", Func)

    @cached_property
    def mesh(self) -> jax.sharding.Mesh | jax.sharding.AbstractMesh:
        """An abstract one if there are too few devices, which is enough to lower the program."""
        import jax

        names, sizes = tuple(self._mesh.sizes), tuple(self._mesh.sizes.values())
        types = (jax.sharding.AxisType.Auto,) * len(names)
        own = self._own_mesh
        if isinstance(own, jax.sharding.Mesh) and tuple(own.shape.items()) == self._mesh.axes:
            return jax.sharding.Mesh(own.devices, names, axis_types=types)
        if jax.device_count() < self._mesh.device_count:
            return jax.sharding.AbstractMesh(sizes, names, types)
        return jax.make_mesh(sizes, names, types)

    def _named(self, sharding: TensorSharding | None) -> jax.sharding.NamedSharding | None:
        """None leaves it to XLA."""
        import jax

        if sharding is None:
            return None
        short = spec_of(sharding.dim_axes)  # so that it suits a random key, whose data has one more
        dims = [tuple(axis.name for axis in axes) for axes in short]
        entries = (names[0] if len(names) == 1 else names or None for names in dims)
        return jax.sharding.NamedSharding(self.mesh, jax.sharding.PartitionSpec(*entries))

    @cached_property
    def in_shardings(self) -> tuple[Any, ...]:
        import jax

        nesting = jax.tree.structure(tuple(self._examples))
        if not self._examples and hasattr(self._program, "in_tree"):
            nesting = self._program.in_tree.children()[0]
        marks = [object() for _ in range(nesting.num_leaves)]
        inputs = self._interface.prepare(nesting.unflatten(marks))
        found = dict(zip(map(id, inputs), self._entry.input_shardings()))
        return tuple(nesting.unflatten([self._named(found.get(id(mark))) for mark in marks]))

    @cached_property
    def _outputs(self) -> Any:
        """The shapes and types of the results, nested as they are returned."""
        import jax

        if isinstance(self._program, jax.export.Exported):
            return self._program.out_tree.unflatten(self._program.out_avals)
        if hasattr(self._program, "out_info"):
            return self._program.out_info
        return jax.eval_shape(self._program, *self._examples)

    @cached_property
    def out_shardings(self) -> Any:
        import jax

        nesting = jax.tree.structure(self._outputs)
        given = self._entry.output_shardings()
        return nesting.unflatten(map(self._named, given[len(given) - nesting.num_leaves :]))

    def call(self, *arguments: object) -> Any:
        import jax

        wanted, nesting = jax.tree.flatten(self._outputs)
        results = self._primitive.bind(*self._interface.prepare(arguments))
        return nesting.unflatten(
            jax.random.wrap_key_data(
                result, impl=jax.random.key_impl(jax.numpy.zeros((), out.dtype))
            )
            if jax.dtypes.issubdtype(out.dtype, jax.dtypes.prng_key)
            else result
            for result, out in zip(results, wanted)
        )

    @cached_property
    def _primitive(self) -> Any:
        """It lowers to a call of the planned module, so the backward pass has constraints too."""
        import jax
        from jax.extend.core import Primitive
        from jax.extend.mlir import ir
        from jax.extend.mlir.dialects import func
        from jax.interpreters import mlir

        text, signature = self._as_callee(), self._entry.function_type

        def aval(type: Type) -> Any:
            assert isinstance(type, TensorType)
            return jax.core.ShapedArray(type.shape, dtype_of(type.element_type))

        def results(*given: Any) -> list[Any]:
            for x, wanted in zip(given, map(aval, signature.inputs), strict=True):
                if (x.shape, x.dtype) != (wanted.shape, wanted.dtype):
                    problem = f"the plan is for an input {wanted.str_short()}, not {x.str_short()}"
                    raise Error.at(None, problem)
            return list(map(aval, signature.results))

        def lower(context: Any, *operands: Any) -> Any:
            outer, callee = context.module_context, ir.Module.parse(text)
            types = ir.SymbolTable(callee.operation)["main"].type.results
            name = mlir.merge_mlir_modules(outer.module, "planned", callee, outer.symbol_table)
            return func.CallOp(types, ir.FlatSymbolRefAttr.get(name), list(operands)).results

        primitive = Primitive("meshir_plan")
        primitive.multiple_results = True
        primitive.def_abstract_eval(results)
        primitive.def_impl(jax.jit(primitive.bind))
        mlir.register_lowering(primitive, lower)
        return primitive

    def _as_callee(self) -> str:
        """With no mesh symbol, which could clash with the caller's, and a bare signature."""
        for op in self._module.walk():
            if isinstance(op, CustomCall) and "callback" in op.call_target_name:
                problem = "calls back into Python, so only the function itself can be run"
                raise op.error(problem).note(None, "write the constraints of `to_python()` into it")
        module = self._module.clone()
        PassManager().run(module, [InlineMeshes()])
        entry = SymbolTable(module).get("main", Func)
        entry.update(arg_attrs=None, res_attrs=None)
        return module.to_text(debug_info=True)
