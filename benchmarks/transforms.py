"""Optimizing, partitioning and running."""

import time
from collections.abc import Iterator

import numpy as np
from inputs import Inputs
from measure import Bench, Row, meshir_opt

import meshir
from meshir.ir.arrays import dtype_of
from meshir.runtime.inputs import random_inputs
from meshir.runtime.interpreter import find_entry
from meshir.runtime.xla import XlaProgram


def rows(bench: Bench, inputs: Inputs) -> Iterator[Row]:
    large, model = inputs.large_model("30k"), inputs.large_model("10k")
    optimize = meshir_opt(large, "--optimize")
    yield bench.compare("`optimize`, 30k ops", optimize, "round trip", meshir_opt(large))
    partition = meshir_opt(model, "--partition")
    propagate = meshir_opt(model, "--sdy-propagation-pipeline")
    yield bench.compare("`partition`, 10k ops", partition, "propagation", propagate)
    yield _xla_compile_time(meshir.parse(model.read_text()))
    yield _forward_pass(bench, meshir.parse(inputs.forward_pass().read_text()))


def compiled_by_xla(module: meshir.Module) -> XlaProgram:
    # Compiling looks only at shapes, so these take no memory.
    arguments = find_entry(module, "main").arguments
    examples = [np.broadcast_to(np.zeros((), dtype_of(a.element_type)), a.shape) for a in arguments]
    return XlaProgram(module, examples)


def _xla_compile_time(module: meshir.Module) -> Row:
    start = time.process_time()
    compiled_by_xla(module)
    return Row("Compiling that file", "", f"XLA: {time.process_time() - start:.1f} s")


def _forward_pass(bench: Bench, module: meshir.Module) -> Row:
    arrays = random_inputs(find_entry(module, "main"))
    program = XlaProgram(module, arrays)
    ours = bench.seconds(lambda: meshir.evaluate(module, *arrays))
    theirs = bench.seconds(lambda: program.run(*arrays))
    what = f"GPT forward pass, {sum(array.size for array in arrays) / 1e6:.0f}M parameters (wall)"
    return Row(what, f"{ours:.2f} s", f"XLA: {theirs:.2f} s", ours / theirs)
