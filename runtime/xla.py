"""Runs a module with XLA, on the devices that JAX finds. It needs the extra `meshir[xla]`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from meshir.dialects.func import Call, Func, Return, functions
from meshir.dialects.stablehlo import Convert
from meshir.ir.arrays import Array, type_of
from meshir.ir.attributes import SymbolRef
from meshir.ir.blocks import Block
from meshir.ir.devices import device_count
from meshir.ir.diagnostics import Diagnostic, Error, report
from meshir.ir.limits import MAX_SIMULATED_DEVICES
from meshir.ir.operation import Operation
from meshir.ir.spelling import counted
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.runtime.hlo import HloCollective, HloProgram
from meshir.runtime.interpreter import find_entry, program_grid
from meshir.runtime.shape_checks import has_static_shapes
from meshir.runtime.values import checked_arguments, for_each_device

# How the caller lays out and places its buffers. Here they come from NumPy, and go back there.
_BUFFER_ATTRIBUTES = frozenset(
    {"mhlo.layout_mode", "mhlo.memory_kind"}
    | {
        f"mhlo.xla_entry_computation_{what}"
        for what in ("parameter_layouts", "parameter_tiles", "result_layout", "result_tiles")
    }
)
# The passes of XLA after which types are still the program's, and trip counts are known.
_DUMPED = ("spmd-partitioning", "while-loop-trip-count-annotator")


class Compiled(NamedTuple):
    """What the XLA of jaxlib `version` plans for a CPU device: its bytes, and its collectives."""

    version: str
    memory: int
    collectives: Counter[HloCollective]


def compile_with_xla(module: Operation, entry: str = "main") -> Compiled:
    """On virtual devices. Nothing is run or allocated, so a program of any size will do."""
    with TemporaryDirectory() as folder:
        program = XlaProgram(module, None, entry, dump_to=folder)
        dumps = [path for name in _DUMPED for path in Path(folder).glob(f"*.after_{name}.*.txt")]
        texts = [path.read_text("utf-8") for path in dumps] or [program.compiled_text()]
    first, last = (HloProgram(texts[at], len(program.devices)) for at in (0, -1))
    plan = program.memory_statistics()
    boundary = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    version = _import_jax().lib.__version__
    return Compiled(version, boundary + plan.temp_size_in_bytes, last.collectives(first))


def evaluate_with_xla(module: Operation, *arrays: Any, entry: str = "main") -> list[Array]:
    """Like `evaluate`. With too few devices for the module's meshes, it uses virtual CPU ones."""
    return XlaProgram(module, arrays, entry).run(*arrays)


class XlaProgram:
    """A function compiled for inputs with the shapes of `examples`, or of its signature.

    With a folder to `dump_to` it is compiled to be read, and always for virtual devices.
    """

    def __init__(
        self,
        module: Operation,
        examples: Sequence[Any] | None,
        entry: str = "main",
        dump_to: str | None = None,
    ) -> None:
        self._jax = _import_jax()
        self._function = function = find_entry(module, entry)
        for type in (*function.function_type.inputs, *function.function_type.results):
            if not isinstance(type, TensorType):
                raise function.error(f"has a {type} in its signature; XLA runs only on tensors")
        grid = program_grid(module)
        self._replicas, self._partitions = grid.replicas, device_count(module)
        if grid.partitions > 1:
            raise function.error("is one partition's part, which XLA cannot take; run it on NumPy")
        if self._replicas > 1 and (self._partitions > 1 or self._jax.process_count() > 1):
            raise function.error("has replicas, which run on XLA only on one host, with no mesh")
        count = self._replicas * self._partitions
        self.devices = (
            _virtual_devices(count, module) if dump_to else _find_devices(self._jax, count, module)
        )
        self._types = [argument.tensor_type for argument in function.arguments]
        if examples is not None:
            self._types = list(map(type_of, self._inputs(examples)[0]))
        is_fixed = has_static_shapes(module) and tuple(self._types) == function.function_type.inputs
        is_ready = is_fixed and function.sym_name == "main"
        program = module.clone() if is_ready else _with_main(module, function, self._types)
        _use_default_buffers(program)
        try:
            self._executable = self._compile(program.to_text(), is_fixed, dump_to)
        except Exception as problem:  # jaxlib's faults have no common base
            raise _missing_op(module) or _xla_error(function, "compile", problem) from problem

    def _inputs(self, arrays: Sequence[Any]) -> list[list[Array]]:
        """Those of each replica."""
        if self._replicas == 1:
            return [checked_arguments(self._function, arrays)]
        return for_each_device(self._function, arrays, self._replicas)

    def _compile(self, text: str, is_fixed: bool, dump_to: str | None) -> Any:
        from jax.extend.backend import get_compile_options
        from jaxlib import _jax, xla_client

        code: str | bytes = text
        if not is_fixed:
            code = _jax.mlir.refine_polymorphic_shapes(
                text.encode(),
                enable_shape_assertions=True,
                validate_static_shapes=True,
                enable_shardy=True,
            )
        ids = np.reshape([device.id for device in self.devices], (self._replicas, -1))
        options = get_compile_options(self._replicas, self._partitions, ids)
        build = options.executable_build_options
        build.use_spmd_partitioning = self._partitions > 1
        build.use_shardy_partitioner = True
        if dump_to:
            build.allow_spmd_sharding_propagation_to_parameters = [True]
            build.allow_spmd_sharding_propagation_to_output = [True]
            build.debug_options.xla_dump_to = dump_to
            build.debug_options.xla_dump_hlo_as_text = True
            build.debug_options.xla_dump_hlo_pass_re = "|".join(_DUMPED)
        client = self.devices[0].client
        return client.compile_and_load(code, xla_client.DeviceList(self.devices), options)

    def run(self, *arrays: Any) -> list[Array]:
        inputs = self._inputs(arrays)
        for index, (array, type) in enumerate(zip(inputs[0], self._types)):
            if array.shape != type.shape:
                problem = f"input {index} is a {type_of(array)}, but was compiled as a {type}"
                raise Error.at(self._function.location, problem)
        try:
            with self._jax.enable_x64(True):
                return self._execute(inputs)
        except self._jax.errors.JaxRuntimeError as problem:
            raise _xla_error(self._function, "run", problem) from problem

    def compiled_text(self) -> str:
        """The HLO that XLA runs, after its own optimizations."""
        return str(self._executable.hlo_modules()[0].to_string())

    def memory_statistics(self) -> Any:
        """XLA's own plan for one device, with fields such as `temp_size_in_bytes`."""
        return self._executable.get_compiled_memory_stats()

    def _execute(self, inputs: Sequence[Sequence[Array]]) -> list[Array]:
        executable = self._executable
        placements = self._shardings(executable.get_parameter_shardings(), len(inputs[0]))
        placed = list(map(self._placed, zip(*inputs), placements))
        outputs = executable.execute_sharded(placed).disassemble_into_single_device_arrays()
        if self._replicas > 1:
            return list(map(np.stack, outputs))
        layouts = self._shardings(executable.get_output_shardings(), len(outputs))
        return list(map(self._assembled, outputs, layouts))

    def _placed(self, rows: Sequence[Array], sharding: Any) -> Any:
        jax, first = self._jax, rows[0]
        if len(rows) == 1:
            return jax.make_array_from_callback(
                first.shape, sharding, first.__getitem__, first.dtype
            )
        # Each replica takes the buffer on its device, though the sharding calls them equal.
        buffers = list(map(jax.device_put, rows, self.devices))
        return jax.make_array_from_single_device_arrays(first.shape, sharding, buffers)

    def _assembled(self, shards: Sequence[Any], sharding: Any) -> Array:
        # XLA does not report the sizes that it chose for `?`, so scale up those of a shard.
        probe = self._partitions
        counts = (probe // part for part in sharding.shard_shape((probe,) * shards[0].ndim))
        shape = tuple(size * count for size, count in zip(shards[0].shape, counts))
        sharding = sharding.with_memory_kind(shards[0].sharding.memory_kind)
        array = self._jax.make_array_from_single_device_arrays(shape, sharding, shards)
        if not array.is_fully_addressable:  # other hosts hold parts of it
            (everywhere,) = self._shardings(None, 1)
            array = self._jax.jit(lambda whole: whole, out_shardings=everywhere)(array)
        return np.array(array, order="C")

    def _shardings(self, chosen: Sequence[Any] | None, count: int) -> list[Any]:
        from jax.extend.sharding import GSPMDSharding

        if self._partitions == 1 or not chosen:
            return [GSPMDSharding.get_replicated(self.devices)] * count
        return [GSPMDSharding(self.devices, sharding) for sharding in chosen]


def _import_jax() -> Any:
    try:
        import jax
    except ImportError:
        raise Error.at(
            None, "the XLA back end needs JAX; install it with `pip install 'meshir[xla]'`"
        ) from None
    return jax


def _find_devices(jax: Any, count: int, module: Operation) -> tuple[Any, ...]:
    found = jax.devices()
    if jax.process_count() > 1 and len(found) != count:
        have = f"the {jax.process_count()} hosts have {len(found)} between them"
        raise Error.at(module.location, f"the program needs {counted(count, 'device')}, but {have}")
    if len(found) >= count:
        return tuple(found[:count])
    virtual = _virtual_devices(count, module)
    if found[0].platform != "cpu":
        have = f"{len(found)} of kind {found[0].platform}"
        message = f"the mesh needs {count} devices, but JAX has {have}; using virtual CPU devices"
        report(Diagnostic("warning", module.location, message))
    return virtual


def _virtual_devices(count: int, module: Operation) -> tuple[Any, ...]:
    if count > MAX_SIMULATED_DEVICES:
        problem = f"the mesh needs {count} devices, and at most {MAX_SIMULATED_DEVICES} are virtual"
        raise Error.at(module.location, problem)
    return tuple(_cpu_client(count).devices())


@cache
def _cpu_client(count: int) -> Any:
    """A client of our own, which leaves JAX's settings, and the user's devices, as they are."""
    from jaxlib import xla_client

    return xla_client.make_cpu_client(num_devices=count)


def _use_default_buffers(module: Operation) -> None:
    module.set_attributes(module.attributes.without(_BUFFER_ATTRIBUTES))
    main = find_entry(module)
    main.set_argument_attributes(d.without(_BUFFER_ATTRIBUTES) for d in main.argument_attributes())
    main.set_result_attributes(d.without(_BUFFER_ATTRIBUTES) for d in main.result_attributes())


def _missing_op(module: Operation) -> Error | None:
    import jaxlib
    from jax.interpreters.mlir import make_ir_context

    context = make_ir_context()
    for op in module.walk():
        if op.is_registered and not context.is_registered_operation(op.name):
            problem = f"is unknown to the installed jaxlib {jaxlib.__version__}"
            return op.error(f"{problem}; upgrade JAX, or run on NumPy")
    return None


def _with_main(module: Operation, entry: Func, types: Sequence[TensorType]) -> Operation:
    """A copy of the module whose @main takes `types` and calls `entry`."""
    module = module.clone()
    symbols = SymbolTable(module)
    callee = symbols.get(entry.sym_name, Func)
    if (old_main := symbols.lookup("main", Func)) is not None:
        old_main.update(sym_name=symbols.unique_name("main"))
        _redirect_calls(module, SymbolRef("main"), SymbolRef(old_main.sym_name))
    block = Block(types)
    passed = [
        value if value.type is type else block.append(Convert.create([value], [type])).result
        for value, type in zip(block.arguments, entry.function_type.inputs)
    ]
    call = block.append(Call(callee.sym_name, passed, entry.function_type.results))
    block.append(Return(call.results))
    main = Func.around("main", block, None)
    main.update(arg_attrs=entry.arg_attrs, res_attrs=entry.res_attrs)
    callee.update(arg_attrs=None, res_attrs=None)
    for function in functions(module):
        function.update(sym_visibility="private")
    module.regions[0].block.append(main)
    return module


def _redirect_calls(module: Operation, old: SymbolRef, new: SymbolRef) -> None:
    for op in module.walk():
        for name, value in op.attributes.items:
            if value is old:
                op.set_attribute(name, new)


def _xla_error(function: Func, verb: str, problem: Exception) -> Error:
    return Error.at(function.location, f"XLA could not {verb} @{function.sym_name}: {problem}")
