"""Runs a module with XLA, on the devices that JAX finds. It needs the extra `meshir[xla]`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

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
from meshir.runtime.interpreter import find_entry
from meshir.runtime.values import checked_arguments


def evaluate_with_xla(module: Operation, *arrays: Any, entry: str = "main") -> list[Array]:
    """Like `evaluate`. With too few devices for the module's meshes, it uses virtual CPU ones."""
    return XlaProgram(module, arrays, entry).run(*arrays)


class XlaProgram:
    """A function compiled for inputs with the shapes of `examples`."""

    def __init__(self, module: Operation, examples: Sequence[Any], entry: str = "main") -> None:
        self._jax = _import_jax()
        self._function = function = find_entry(module, entry)
        for type in (*function.function_type.inputs, *function.function_type.results):
            if not isinstance(type, TensorType):
                raise function.error(f"has a {type} in its signature; XLA runs only on tensors")
        self._types = [type_of(array) for array in checked_arguments(function, examples)]
        self.devices = _find_devices(self._jax, device_count(module), module)
        is_fixed = is_static(module) and tuple(self._types) == function.function_type.inputs
        is_ready = is_fixed and function.sym_name == "main"
        text = (module if is_ready else _with_main(module, function, self._types)).to_text()
        try:
            self._executable = self._compile(text, is_fixed)
        except Exception as problem:  # jaxlib's faults have no common base
            raise _xla_error(function, "compile", problem) from problem

    def _compile(self, text: str, is_fixed: bool) -> Any:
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
        ids = np.array([[device.id for device in self.devices]])
        options = get_compile_options(1, len(self.devices), ids)
        build = options.executable_build_options
        build.use_spmd_partitioning = len(self.devices) > 1
        build.use_shardy_partitioner = True
        client = self.devices[0].client
        return client.compile_and_load(code, xla_client.DeviceList(self.devices), options)

    def run(self, *arrays: Any) -> list[Array]:
        inputs = checked_arguments(self._function, arrays)
        for index, (array, type) in enumerate(zip(inputs, self._types)):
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

    def _execute(self, inputs: Sequence[Array]) -> list[Array]:
        jax, executable = self._jax, self._executable
        placements = self._shardings(executable.get_parameter_shardings(), len(inputs))
        placed = [
            jax.make_array_from_callback(array.shape, sharding, array.__getitem__, array.dtype)
            for array, sharding in zip(inputs, placements)
        ]
        outputs = executable.execute_sharded(placed).disassemble_into_single_device_arrays()
        layouts = self._shardings(executable.get_output_shardings(), len(outputs))
        return list(map(self._assembled, outputs, layouts))

    def _assembled(self, shards: Sequence[Any], sharding: Any) -> Array:
        # XLA does not report the sizes that it chose for `?`, so scale up those of a shard.
        probe = len(self.devices)
        counts = (probe // part for part in sharding.shard_shape((probe,) * shards[0].ndim))
        shape = tuple(size * count for size, count in zip(shards[0].shape, counts))
        array = self._jax.make_array_from_single_device_arrays(shape, sharding, shards)
        if not array.is_fully_addressable:  # other hosts hold parts of it
            (everywhere,) = self._shardings(None, 1)
            array = self._jax.jit(lambda whole: whole, out_shardings=everywhere)(array)
        return np.array(array)

    def _shardings(self, chosen: Sequence[Any] | None, count: int) -> list[Any]:
        from jax.extend.sharding import GSPMDSharding

        if len(self.devices) == 1 or not chosen:
            return [GSPMDSharding.get_replicated(self.devices)] * count
        return [GSPMDSharding(self.devices, sharding) for sharding in chosen]


def is_static(module: Operation) -> bool:
    types = {type for op in module.walk() for type in op.operand_types + op.result_types}
    return all(type.is_static for type in types if isinstance(type, TensorType))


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
    if count > MAX_SIMULATED_DEVICES:
        problem = f"the mesh needs {count} devices, and at most {MAX_SIMULATED_DEVICES} are virtual"
        raise Error.at(module.location, problem)
    if found[0].platform != "cpu":
        have = f"{len(found)} of kind {found[0].platform}"
        message = f"the mesh needs {count} devices, but JAX has {have}; using virtual CPU devices"
        report(Diagnostic("warning", module.location, message))
    return tuple(_cpu_client(count).devices())


@cache
def _cpu_client(count: int) -> Any:
    """A client of our own, which leaves JAX's settings, and the user's devices, as they are."""
    from jaxlib import xla_client

    return xla_client.make_cpu_client(num_devices=count)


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
