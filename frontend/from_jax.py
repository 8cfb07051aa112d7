"""Importing programs from JAX. It needs the extra `meshir[xla]`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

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


def from_jax(source: Any, *examples: Any) -> Module:
    """The module for a JAX function, jitted or not, on these examples, which may be `Spec`s.

    A traced, lowered or exported function, or a jaxpr, needs no examples.
    """
    try:
        import jax
    except ImportError:
        raise fault("from_jax needs JAX; install it with `pip install 'meshir[xla]'`") from None
    from jax.extend import core

    if isinstance(source, core.Jaxpr | core.ClosedJaxpr):
        source, examples = _as_function(source, examples)
    is_lowered = isinstance(source, jax.stages.Lowered | jax.stages.Traced | jax.export.Exported)
    if is_lowered and examples:
        raise fault(f"this {type(source).__name__} function has its shapes, and takes no examples")
    if not is_lowered:
        source = _lowered(jax, source, examples)
    if isinstance(source, jax.stages.Traced):
        source = source.lower()
    is_exported = isinstance(source, jax.export.Exported)
    text = source.mlir_module() if is_exported else source.as_text(debug_info=True)
    module = parse(text, "<jax>")
    _name_arguments(module)
    tree = source.out_tree
    results = Structure(tree.unflatten([0] * tree.num_leaves))
    dtypes = [x.dtype for x in jax.tree.leaves(source.in_avals)]
    prepare = partial(_inputs, dtypes, _kept_arguments(source))
    PythonInterface(results, prepare=prepare).attach_to(module)
    return module


def _kept_arguments(source: Any) -> Collection[int] | None:
    """`jax.jit` drops unused arguments. Only an exported function says which in public."""
    lowering = getattr(source, "_lowering", None)
    kept = getattr(lowering, "compile_args", {}).get("kept_var_idx")
    return getattr(source, "module_kept_var_idx", kept)


def _inputs(
    dtypes: Sequence[Any], kept: Collection[int] | None, arguments: Sequence[Any]
) -> list[Any]:
    """The inputs of `@main` for a call with these arguments, converted as JAX converts them."""
    import jax

    def converted(x: Any, dtype: Any) -> Any:
        if not hasattr(x, "dtype") or is_weak(x):
            return x
        if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
            return jax.random.key_data(x)
        is_wide = x.dtype != dtype and jax.dtypes.canonicalize_dtype(x.dtype) == dtype
        return x.astype(dtype) if is_wide else x

    leaves: list[Any] = jax.tree.leaves(arguments)
    if len(leaves) != len(dtypes):
        return leaves
    pairs = enumerate(zip(leaves, dtypes))
    return [converted(*pair) for at, pair in pairs if kept is None or at in kept]


def _as_function(jaxpr: Any, examples: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    import jax
    from jax.extend import core

    if isinstance(jaxpr, core.Jaxpr):
        if jaxpr.constvars:
            raise fault("this jaxpr lacks the values of its constants; pass the ClosedJaxpr")
        jaxpr = core.ClosedJaxpr(jaxpr, ())

    def function(*inputs: Any) -> Any:
        results = core.jaxpr_as_fun(jaxpr)(*inputs)
        return results[0] if len(results) == 1 else tuple(results)

    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in jaxpr.in_avals]
    return function, examples or tuple(specs)


def _lowered(jax: Any, function: Any, examples: Sequence[Any]) -> Any:
    if not callable(function) or isinstance(function, jax.stages.Compiled):
        raise fault(
            "from_jax takes a function, a traced, lowered or exported one, or a jaxpr, "
            f"not a value of type {name_of(type(function))}"
        )
    require_examples(function.__wrapped__ if _is_jitted(function) else function, examples, {})
    # Unused arguments stay, so that the module takes what the function does.
    jitted = function if _is_jitted(function) else jax.jit(function, keep_unused=True)
    scope = jax.export.SymbolicScope()
    arguments = jax.tree.map(
        lambda x: _struct(jax, x, scope) if isinstance(x, Spec) else x, examples
    )
    shapes = (getattr(x, "shape", ()) for x in jax.tree.leaves(arguments))
    if any(jax.export.is_symbolic_dim(size) for shape in shapes for size in shape):
        return jax.export.export(jitted)(*arguments)
    traced = jitted.trace(*arguments)
    return traced.lower(lowering_platforms=(jax.default_backend(),))


def _is_jitted(function: Any) -> bool:
    return hasattr(function, "lower") and hasattr(function, "__wrapped__")


def _struct(jax: Any, spec: Spec, scope: Any) -> Any:
    shape = spec.shape
    if not is_static(shape):
        shape = jax.export.symbolic_shape(",".join(map(str, shape)), scope=scope)
    sharding = spec.sharding and _named_sharding(jax, spec.sharding)
    return jax.ShapeDtypeStruct(shape, spec.dtype, sharding=sharding)


def _named_sharding(jax: Any, sharding: Sharding) -> Any:
    """On an abstract mesh, so that lowering needs no devices."""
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
