"""Small programs with a random sharding on every value."""

import random
import re

MESH = {"x": 4, "y": 2, "z": 2, "w": 3}
_PIECES = ['"x"', '"x"', '"x":(1)2', '"x":(2)2', '"y"', '"y"', '"z"', '"w"']

# Operand shapes, the result's shape, and the op, in which `ATTR` stands for its sharding.
OPS = {
    "add": (["8x12", "8x12"], "8x12", "stablehlo.add %a0, %a1 ATTR"),
    "negate": (["8x12"], "8x12", "stablehlo.negate %a0 ATTR"),
    "transpose": (["8x12"], "12x8", "stablehlo.transpose %a0, dims = [1, 0] ATTR"),
    "broadcast": (["8x1"], "4x8x12", "stablehlo.broadcast_in_dim %a0, dims = [1, 2] ATTR"),
    "slice": (["8x12"], "4x12", "stablehlo.slice %a0 [0:4, 0:12] ATTR"),
    "reverse": (["8x12"], "8x12", "stablehlo.reverse %a0, dims = [1] ATTR"),
    "concatenate": (["8x4x6", "4x4x6"], "12x4x6", "stablehlo.concatenate %a0, %a1, dim = 0 ATTR"),
    "dot": (["8x24", "24x16"], "8x16", "stablehlo.dot %a0, %a1 ATTR"),
    "batched_dot": (["4x8x8", "4x8x8"], "4x8x8", "stablehlo.dot_general %a0, %a1, batching_dims = [0] x [0], contracting_dims = [2] x [1] ATTR"),
    "merge": (["4x12"], "48", "stablehlo.reshape %a0 ATTR"),
    "split": (["96"], "2x6x8", "stablehlo.reshape %a0 ATTR"),
    "regroup": (["8x12"], "6x16", "stablehlo.reshape %a0 ATTR"),
    "cholesky": (["4x6x8x8"], "4x6x8x8", "stablehlo.cholesky %a0, lower = true ATTR"),
}  # fmt: skip


def random_sharding(rng: random.Random, rank: int) -> str:
    dims = [[] for _ in range(rank)]
    used = []
    for piece in rng.sample(_PIECES, rng.randint(0, 4)) if rank else ():
        if not any(piece.startswith(other) or other.startswith(piece) for other in used):
            used.append(piece)
            rng.choice(dims).append(piece)
    text = ", ".join("{" + ", ".join(axes) + "}" for axes in dims)
    return re.sub(r'"x":\(1\)2, "x":\(2\)2', '"x"', f"<@m, [{text}]>")


def random_function(name: str, seed: int) -> str:
    rng = random.Random(f"{name} {seed}")
    operands, result, op = OPS[name]

    def sharding(shape):
        return random_sharding(rng, shape.count("x") + 1)

    def annotated(shape):
        attribute = f" {{sdy.sharding = #sdy.sharding{sharding(shape)}}}"
        return f"tensor<{shape}xf32>{attribute * (rng.random() < 0.9)}"

    arguments = ", ".join(f"%a{index}: {annotated(shape)}" for index, shape in enumerate(operands))
    attribute = f"{{sdy.sharding = #sdy.sharding_per_value<[{sharding(result)}]>}}"
    types = ", ".join(f"tensor<{shape}xf32>" for shape in operands)
    return f"""
func.func @{name}_{seed}({arguments}) -> ({annotated(result)}) {{
  %0 = {op.replace("ATTR", attribute)} : ({types}) -> tensor<{result}xf32>
  return %0 : tensor<{result}xf32>
}}"""


def random_module(name: str, seeds) -> str:
    axes = ", ".join(f'"{axis}"={size}' for axis, size in MESH.items())
    return f"sdy.mesh @m = <[{axes}]>" + "".join(random_function(name, seed) for seed in seeds)
