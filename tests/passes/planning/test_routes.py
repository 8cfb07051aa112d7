"""Reshards: right on any layouts, and no dearer than they need be."""

import math
import random

import pytest
from partitioning import LOWERING, MESHES, collectives, kinds, partitioned, tensor

import meshir


def reshard(mesh, shape, source, target):
    """The constraint lets the source be uneven, which no argument can be."""
    type = tensor(shape)
    return f"""sdy.mesh @m = {mesh}
      func.func @main(%x: {type}) -> {type} {{
        %0 = sdy.reshard %x <@m, {source}> : {type}
        %1 = sdy.reshard %0 <@m, {target}> : {type}
        return %1 : {type}
      }}"""


def between_signatures(mesh, shape, source, target):
    type = tensor(shape)
    return f"""sdy.mesh @m = {mesh}
      func.func @main(%x: {type} {{sdy.sharding = #sdy.sharding<@m, {source}>}})
          -> ({type} {{sdy.sharding = #sdy.sharding<@m, {target}>}}) {{
        return %x : {type}
      }}"""


def random_sharding(rng, mesh, rank):
    dims, unreduced = [[] for _ in range(rank)], []
    for name, size in mesh.axes:
        cut = rng.choice([n for n in range(1, size + 1) if size % n == 0])
        whole = [f'"{name}"']
        pieces = (
            whole if cut in (1, size) else [f'"{name}":(1){cut}', f'"{name}":({cut}){size // cut}']
        )
        # Each piece goes to another list, as neighbours would have to be written as one.
        for piece, place in zip(pieces, rng.sample([*dims, unreduced, []], len(pieces))):
            place.insert(len(place) if place is unreduced else rng.randint(0, len(place)), piece)
    lists = ["{" + ", ".join(axes) + "}" for axes in (*dims, unreduced)]
    return f"[{', '.join(lists[:-1])}]" + f", unreduced={lists[-1]}" * bool(unreduced)


@pytest.mark.parametrize("text", [*MESHES[2:], '<["x"=6]>', '<["x"=2, "y"=2, "z"=2]>'])
def test_any_reshard_keeps_the_value(text):
    mesh = meshir.parse(f"sdy.mesh @m = {text}").regions[0].block.first.mesh
    for seed in range(25):
        rng = random.Random(seed)
        shape = [rng.choice([1, 5, 6, 7, 8, 12, 24]) for _ in range(rng.randint(1, 3))]
        ends = [random_sharding(rng, mesh, len(shape)) for _ in range(2)]
        partitioned(reshard(text, shape, *ends), LOWERING)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ('[{"x"}, {}, {}]', '[{"x", "y"}, {}, {}]', []),
        ('[{"x"}, {}, {}]', '[{}, {"y"}, {}]', ["all_gather"]),
        ('[{"x"}, {}, {}]', '[{}, {"x"}, {}]', ["all_to_all"]),
        ('[{"x"}, {}, {}]', '[{}, {"x", "y"}, {}]', ["all_to_all"]),
        ('[{"y"}, {}, {"x"}]', '[{}, {"x", "y"}, {}]', ["all_to_all"]),
        ('[{"x", "y"}, {}, {}]', '[{"y", "x"}, {}, {}]', ["collective_permute"]),
        ('[{"y"}, {}, {}]', '[{"x"}, {}, {}]', ["collective_permute"]),
        ('[{}, {}, {}], unreduced={"x"}', "[{}, {}, {}]", ["all_reduce"]),
        ('[{}, {}, {}], unreduced={"x"}', '[{}, {"y", "x"}, {}]', ["reduce_scatter"]),
        ('[{"x"}, {}, {}]', '[{}, {}, {}], unreduced={"x", "y"}', []),
    ],
)
def test_the_collectives_of_a_reshard(source, target, expected):
    assert kinds(partitioned(between_signatures(MESHES[4], [8, 8, 8], source, target))) == expected


def test_an_even_reshard_never_holds_more_than_its_larger_end():
    mesh = '<["x"=2, "y"=2, "z"=2]>'
    for seed in range(40):
        rng = random.Random(seed)
        ends, sizes = [], []
        for _ in range(2):
            dims = [[], [], [], []]
            for axis in rng.sample(['"x"', '"y"', '"z"'], 3):
                rng.choice(dims).append(axis)
            ends.append("[" + ", ".join("{" + ", ".join(axes) + "}" for axes in dims[:3]) + "]")
            sizes.append(512 >> (3 - len(dims[3])))
        module = meshir.parse(between_signatures(mesh, [8, 8, 8], *ends))
        meshir.run_passes(module, "partition")
        assert all(math.prod(op.result.shape) <= max(sizes) for op in collectives(module)), ends


def test_a_huge_mesh_gets_the_same_ops_as_a_small_one():
    def op_names(size):
        mesh, shape = f'<["x"={size}, "y"={size}]>', [1 << 16] * 2
        module = meshir.parse(between_signatures(mesh, shape, '[{"x"}, {}]', '[{}, {"x", "y"}]'))
        meshir.run_passes(module, "partition")
        return [op.name for op in module.walk()]

    assert op_names(128) == op_names(2)
