"""Which device holds which block."""

import numpy as np
import pytest

from meshir.ir.layout import Tiling
from meshir.ir.sharding import AxisRef, Mesh, TensorSharding
from meshir.ir.types import DYNAMIC

X, Y, Z = map(AxisRef, "xyz")


def layout(shape, mesh, *dims):
    return Tiling(shape, TensorSharding.closed(mesh, dims), mesh)


@pytest.mark.parametrize("dims", [("x", "y", ""), ("zx", "", "y"), ("", "yzx", ""), ("", "", "")])
@pytest.mark.parametrize("ids", [(), tuple(np.random.default_rng(0).permutation(16).tolist())])
def test_blocks_are_where_jax_puts_them(dims, ids):
    jax = pytest.importorskip("jax")
    devices = np.array(jax.devices()[:16])[list(ids or range(16))].reshape(2, 4, 2)
    spec = jax.sharding.PartitionSpec(*(tuple(axes) or None for axes in dims))
    theirs = jax.sharding.NamedSharding(jax.sharding.Mesh(devices, tuple("xyz")), spec)
    shape, mesh = (8, 16, 4), Mesh((("x", 2), ("y", 4), ("z", 2)), ids)
    ours = layout(shape, mesh, *(map(AxisRef, axes) for axes in dims))
    held = {device: block for block in ours.blocks() for device in ours.devices(block)}
    for device, slices in theirs.devices_indices_map(shape).items():
        assert ours.block_on(device.id) == held[device.id]
        spans = [ours.span(dim, part) for dim, part in enumerate(held[device.id])]
        assert spans == [range(size)[part] for size, part in zip(shape, slices)]


def test_a_sub_axis_leaves_the_rest_of_its_axis_to_copies():
    found = layout((4,), Mesh((("x", 8),)), [AxisRef("x", (2, 2))])
    assert [list(found.devices(block)) for block in found.blocks()] == [[0, 1, 4, 5], [2, 3, 6, 7]]


def test_uneven_and_dynamic_sizes():
    found = layout((5, DYNAMIC), Mesh((("x", 4), ("y", 2))), [X], [Y])
    assert found.block_shape == (2, DYNAMIC)
    assert [len(found.span(0, part)) for part in range(4)] == [2, 2, 1, 0]
    assert found.span(1, 0) is None
