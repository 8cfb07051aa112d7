"""Importing programs from JAX. It needs the extra `meshir[xla]`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

from meshir.dialects.builtin import Module
from meshir.dialects.func import entry_function
from meshir.frontend.places import fault, name_of
from meshir.frontend.sharding import Sharding
from meshir.frontend.signature import value_name
from meshir.frontend.specs import Spec
from meshir.frontend.symbolic import is_static
from meshir.frontend.tracer import is_weak
from meshir.frontend.tracing import PythonInterface, require_examples
from meshir.frontend.trees import Structure
from meshir.ir.locations import NameLocation
from meshir.parser import parse
from meshir.passes.deferred_rules import DeferredRules
from meshir.passes.sharding.foreign.entry import with_sdy_shardings

if TYPE_CHECKING:
    from jax import ShapeDtypeStruct
    from jax.export import Exported, SymbolicScope
    from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive
    from jax.interpreters.mlir import LoweringRule
    from jax.sharding import NamedSharding
    from jax.stages import Lowered, Traced, Wrapped
    from jax.tree_util import PyTreeDef
    from jax.typing import DTypeLike

    Overrides = tuple[tuple[Primitive, LoweringRule], ...]
    Lowering = Callable[[Overrides | None], Lowered | Exported]


def from_jax(source: object, *examples: object) -> Module:
    """The module for a JAX function, jitted or not, on these examples, which may be `Spec`s.

    A traced, lowered or exported function, or a jaxpr, needs no examples. The derivatives of the
    module follow JAX's rules, unless `source` is lowered or exported and so has lost them.
    """
    try:
        import jax
    except ImportError:
        raise fault("from_jax needs JAX; install it with `pip install 'meshir[xla]'`") from None
    from jax.extend import core

    if isinstance(source, core.Jaxpr | core.ClosedJaxpr):
        source, examples = _as_function(source, examples)
    is_lowered = isinstance(source, jax.stages.Lowered | jax.export.Exported)
    if examples and (is_lowered or isinstance(source, jax.stages.Traced)):
        raise fault(f"this {type(source).__name__} function has its shapes, and takes no examples")
    if isinstance(source, jax.stages.Lowered | jax.export.Exported):
        return _imported(source)
    is_traced = isinstance(source, jax.stages.Traced)
    lower = partial(_lowered, source, None) if is_traced else _lowering(source, examples)
    module = _imported(lower(None))
    DeferredRules(module, partial(_with_rules, lower))
    return module


def _imported(source: Lowered | Exported) -> Module:
    import jax

    is_exported = isinstance(source, jax.export.Exported)
    text = source.mlir_module() if is_exported else source.as_text(debug_info=True)
    module = with_sdy_shardings(parse(text, "<jax>"))
    _name_arguments(module)
    tree = source.out_tree
    results = Structure(tree.unflatten([0] * tree.num_leaves))
    arguments = source.in_avals if is_exported else source.args_info
    dtypes = [x.dtype for x in jax.tree.leaves(arguments)]
    prepare = partial(_inputs, source.in_tree, dtypes, *_true_inputs(source))
    PythonInterface(results, prepare=prepare).attach_to(module)
    return module


def _with_rules(lower: Lowering) -> Module | None:
    from meshir.frontend.jax_rules import RuleImporter, first_line

    importer = RuleImporter()
    try:
        lowered = lower(importer.overrides)
    except Exception as error:  # a rule may hold anything, such as a kernel for another platform
        raise fault(f"JAX cannot lower them: {first_line(error)}") from error
    if not importer.uses:
        return None
    module = _imported(lowered)
    importer.restore(module)
    return module


def _true_inputs(source: Lowered | Exported) -> tuple[Sequence[object], Collection[int] | None]:
    """`jax.jit` passes large constants first, and drops unused arguments; neither is public."""
    lowering = getattr(source, "_lowering", None)
    kept = getattr(lowering, "compile_args", {}).get("kept_var_idx")
    return getattr(lowering, "const_args", ()), getattr(source, "module_kept_var_idx", kept)


def _inputs(
    nesting: PyTreeDef,
    dtypes: Sequence[DTypeLike],
    constants: Sequence[object],
    kept: Collection[int] | None,
    arguments: Sequence[object],
) -> list[object]:
    """The inputs of `@main` for a call with these arguments, converted as JAX converts them."""
    import jax

    def converted(x: jax.Array, dtype: DTypeLike) -> jax.Array:
        if not hasattr(x, "dtype") or is_weak(x):
            return x
        if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
            return jax.random.key_data(x)
        is_wide = x.dtype != dtype and jax.dtypes.canonicalize_dtype(x.dtype) == dtype
        return x.astype(dtype) if is_wide else x

    leaves: list[jax.Array] = jax.tree.leaves(arguments)
    if len(leaves) != len(dtypes):
        return list(leaves)
    wanted, keywords = nesting.unflatten([0] * len(leaves))
    if not keywords and len({*map(_keys, (wanted, arguments))} - {()}) > 1:
        found = f"{Structure(wanted)}, but got {Structure(arguments)}"
        raise fault(f"the module takes arguments nested as {found}")
    inputs = enumerate([*constants, *map(converted, leaves, dtypes)])
    return [x for at, x in inputs if kept is None or at in kept]


def _keys(tree: object) -> tuple[tuple[int, object], ...]:
    """The dict keys on the way to each leaf. Tuples, lists and bare leaves bind by order anyway."""
    import jax

    paths = enumerate(path for path, _ in jax.tree.leaves_with_path(tree))
    return tuple((at, step.key) for at, path in paths for step in path if hasattr(step, "key"))


def _as_function(
    jaxpr: Jaxpr | ClosedJaxpr, examples: tuple[object, ...]
) -> tuple[object, tuple[object, ...]]:
    import jax
    from jax.extend import core

    closed = jaxpr if isinstance(jaxpr, core.ClosedJaxpr) else None  # since 0.12, one class
    if len(closed.consts if closed else ()) < len(jaxpr.constvars):
        raise fault("this jaxpr lacks the values of its constants; pass the ClosedJaxpr")
    closed = closed or core.ClosedJaxpr(jaxpr, ())

    def function(*inputs: jax.Array) -> object:
        results = core.jaxpr_as_fun(closed)(*inputs)
        return results[0] if len(results) == 1 else tuple(results)

    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in closed.in_avals]
    return function, examples or tuple(specs)


def _lowering(function: object, examples: Sequence[object]) -> Lowering:
    import jax

    if not callable(function) or isinstance(function, jax.stages.Compiled):
        raise fault(
            "from_jax takes a function, a traced, lowered or exported one, or a jaxpr, "
            f"not a value of type {name_of(type(function))}"
        )
    require_examples(inspect.unwrap(function) if _is_jitted(function) else function, examples, {})
    # Unused arguments stay, so that the module takes what the function does.
    jitted = cast(
        "Wrapped", function if _is_jitted(function) else jax.jit(function, keep_unused=True)
    )
    scope = jax.export.SymbolicScope()
    arguments = jax.tree.map(lambda x: _struct(x, scope) if isinstance(x, Spec) else x, examples)
    shapes = (getattr(x, "shape", ()) for x in jax.tree.leaves(arguments))
    if any(jax.export.is_symbolic_dim(size) for shape in shapes for size in shape):
        return lambda rules: jax.export.export(jitted, _override_lowering_rules=rules)(*arguments)
    return partial(_lowered, jitted.trace(*arguments), (jax.default_backend(),))


def _lowered(traced: Traced, platforms: tuple[str] | None, rules: Overrides | None) -> Lowered:
    from jax.interpreters import mlir

    if rules and getattr(traced.jaxpr, "is_high", False):
        raise NotImplementedError("the rules of hijax primitives are gone before lowering starts")
    # Since 0.12 large constants would otherwise become arguments.
    parameters = mlir.LoweringParameters(rules, hoist_constants_as_args=False)
    return traced.lower(lowering_platforms=platforms, _private_parameters=parameters)


def _is_jitted(function: object) -> bool:
    return hasattr(function, "lower") and hasattr(function, "__wrapped__")


def _struct(spec: Spec, scope: SymbolicScope) -> ShapeDtypeStruct:
    import jax

    shape = spec.shape
    if not is_static(shape):
        shape = jax.export.symbolic_shape(",".join(map(str, shape)), scope=scope)
    sharding = spec.sharding and _named_sharding(spec.sharding)
    return jax.ShapeDtypeStruct(shape, spec.dtype, sharding=sharding)


def _named_sharding(sharding: Sharding) -> NamedSharding:
    """On an abstract mesh, so that lowering needs no devices."""
    import jax

    sizes = sharding.mesh.shape
    if sharding.mesh.attribute.device_ids or not all(dim.is_closed for dim in sharding.dims):
        raise fault(f"JAX takes no open dimensions or device_ids on an input, as in {sharding}")
    mesh = jax.sharding.AbstractMesh(tuple(sizes.values()), tuple(sizes))
    dims = (tuple(axis.name for axis in dim.axes) or None for dim in sharding.dims)
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*dims))


def _name_arguments(module: Module) -> None:
    """JAX writes an argument's name as its location: `params['w']`."""
    main = entry_function(module)
    for argument in main.arguments if main else ():
        origin = argument.location.exported()
        if isinstance(origin, NameLocation) and origin.name:
            argument.name = value_name((origin.name.replace("'", "").replace("]", ""),))
