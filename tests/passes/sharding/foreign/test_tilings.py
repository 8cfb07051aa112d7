"""Imported shardings put the same blocks on the same devices as XLA reads from their strings."""

import math
import random

import numpy as np
import pytest

from meshir.dialects.func import entry_function
from meshir.dialects.sdy import MeshOp, resolve_mesh
from meshir.ir import SymbolTable
from meshir.ir.spelling import quoted
from support import transformed


@pytest.fixture(scope="module")
def hlo_sharding():
    return pytest.importorskip("jaxlib.xla_client").HloSharding


def commas(items):
    return ",".join(map(str, items))


def random_text(rng, sizes, ids):
    """A sharding of rank 3 on the mesh with these sizes, whose devices are `ids`."""
    dims = [[] for _ in range(4)]
    for axis in rng.sample(range(len(sizes)), len(sizes)):
        rng.choice(dims).append(axis)
    order = [axis for axes in dims for axis in axes]
    shape = [math.prod(sizes[axis] for axis in axes) for axes in dims]
    tiles = np.reshape(ids, sizes).transpose(order).reshape(-1, shape[-1])
    if ids == sorted(ids) and rng.random() < 0.6:
        devices = f"<=[{commas(sizes)}]" + f"T({commas(order)})" * (len(order) > 1)
    else:  # the order among copies means nothing
        devices = commas(d for copies in tiles.tolist() for d in rng.sample(copies, len(copies)))
    if shape[-1] == 1:
        return f"{{devices=[{commas(shape[:-1])}]{devices}}}"
    tail = rng.choice(["last_tile_dim_replicate", "last_tile_dims={replicated}"])
    return f"{{devices=[{commas(shape)}]{devices} {tail}}}"


def imported(texts):
    """The module, and for each text the block that each device holds."""
    arguments = ", ".join(
        f"%a{index}: tensor<8x8x8xf32> {{mhlo.sharding = {quoted(text)}}}"
        for index, text in enumerate(texts)
    )
    module = transformed(f"func.func @main({arguments}) {{ return }}", "import-shardings")
    blocks = []
    for sharding in entry_function(module).input_shardings():
        mesh = resolve_mesh(sharding, SymbolTable(module))
        blocks.append(
            {
                device: tuple(mesh.index_along(axes, device) for axes in sharding.dim_axes)
                for device in range(mesh.device_count)
            }
        )
    return module, blocks


def blocks_by_xla(sharding, count):
    if sharding.is_replicated():
        return dict.fromkeys(range(count), (0, 0, 0))
    places = np.ndindex(*sharding.tile_assignment_dimensions())
    return {device: at[:3] for device, at in zip(sharding.tile_assignment_devices(), places)}


def random_ids(rng, count):
    return rng.sample(range(count), count) if rng.random() < 0.5 else list(range(count))


@pytest.mark.parametrize("seed", range(150))
def test_shardings_of_one_mesh_come_back_on_one_mesh(seed, hlo_sharding):
    rng = random.Random(seed)
    sizes = [rng.choice([2, 2, 3, 4]) for _ in range(rng.randint(1, 4))]
    ids = random_ids(rng, math.prod(sizes))
    texts = [random_text(rng, sizes, ids) for _ in range(rng.randint(1, 5))]
    module, blocks = imported(texts)
    assert blocks == [blocks_by_xla(hlo_sharding.from_string(text), len(ids)) for text in texts]
    assert sum(isinstance(op, MeshOp) for op in module.body.block) == 1


@pytest.mark.parametrize("seed", range(60))
def test_shardings_of_unrelated_meshes_keep_their_blocks(seed, hlo_sharding):
    rng = random.Random(seed)
    texts = [random_text(rng, rng.sample([2, 2, 3], 3), random_ids(rng, 12)) for _ in range(4)]
    expected = [blocks_by_xla(hlo_sharding.from_string(text), 12) for text in texts]
    assert imported(texts)[1] == expected


@pytest.mark.parametrize("seed", range(40))
def test_a_serialized_sharding_reads_as_its_text(seed, hlo_sharding):
    rng = random.Random(seed)
    texts = [random_text(rng, [2, 3, 32], random_ids(rng, 192)) for _ in range(2)]
    texts += ["{replicated}", "{maximal device=130}", "{unreduced}", "{replicated shard_as 7}"]
    protos = [hlo_sharding.from_string(text).to_proto().SerializeToString() for text in texts]
    strings = [proto.decode("utf-8", "surrogateescape") for proto in protos]
    modules = [
        transformed(
            "func.func @main("
            + commas(
                f"%a{i}: tensor<8x8x8xf32> {{mhlo.sharding = {quoted(s)}}}"
                for i, s in enumerate(form)
            )
            + ") { return }",
            "import-shardings",
        )
        for form in (texts, strings)
    ]
    assert str(modules[0]) == str(modules[1])
