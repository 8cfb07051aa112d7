"""Helpers for the tests of partitioning."""

import numpy as np

import meshir
from meshir.dialects.stablehlo import Collective
from meshir.ir.arrays import dtype_of
from meshir.runtime.interpreter import find_entry

LOWERING = "sdy-reshard-to-collectives,sdy-pad-for-divisibility,sdy-convert-global-to-local"
MESHES = [
    '<["x"=2]>',
    '<["x"=4]>',
    '<["x"=2, "y"=2]>',
    '<["x"=3, "y"=2]>',
    '<["x"=4, "y"=2]>',
    '<["x"=2, "one"=1, "y"=3], device_ids=[3, 0, 5, 1, 4, 2]>',
]


def tensor(shape, element="f32"):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def collectives(module):
    return [op for op in module.walk() if isinstance(op, Collective)]


def kinds(module):
    return [op.name.removeprefix("stablehlo.") for op in collectives(module)]


def assert_per_device(module):
    manual, _ = find_entry(module).body.block
    assert manual.name == "sdy.manual_computation"
    left = {op.name for op in module.walk() if op.name.startswith("sdy.") and op is not manual}
    assert left <= {"sdy.mesh", "sdy.return"}
    assert not any("sdy.sharding" in op.attributes for op in module.walk())


def assert_same_results(module, reference, rng=None):
    """Integers run from -2 to 13, so that some indices are out of bounds."""
    rng, inputs = rng or np.random.default_rng(0), []
    for type in find_entry(reference).function_type.inputs:
        dtype = dtype_of(type.element_type)
        low, high = (0, 2) if dtype.kind == "b" else (-2, 14)
        draw = (
            rng.integers(low, high, type.shape)
            if dtype.kind in "biu"
            else rng.normal(size=type.shape)
        )
        inputs.append(np.asarray(draw).astype(dtype))
    expected = meshir.evaluate(reference, *inputs)
    for got, want in zip(meshir.evaluate(module, *inputs), expected, strict=True):
        np.testing.assert_allclose(
            got, want, 1e-4, 1e-4, err_msg=f"{reference}\n{module}", strict=True
        )


def partitioned(text, passes="partition"):
    """The module after the passes, once it is seen to compute what it did before."""
    module = meshir.parse(text)
    meshir.run_passes(module, passes)
    assert_per_device(module)
    assert_same_results(module, meshir.parse(text))
    return module
