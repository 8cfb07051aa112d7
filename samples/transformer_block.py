"""A transformer block in NumPy with Megatron's shardings: differentiated, optimized, partitioned.

Run it to print the program of each of the 8 devices. It needs no JAX.
"""

import numpy as np

import meshir

BATCH, LENGTH, WIDTH, HEADS, HIDDEN = 4, 16, 32, 4, 128
mesh = meshir.Mesh(data=2, model=4)


def weight(shape, *axes):
    return meshir.Spec(shape, np.float32, mesh.sharding(*axes))


# The first product of each pair is split by columns and the second by rows, so that a pair needs
# one sum across devices. Propagation finds every other sharding, in the backward pass too.
WEIGHTS = {
    "qkv": weight((3, WIDTH, HEADS, WIDTH // HEADS), None, None, "model"),
    "out": weight((HEADS, WIDTH // HEADS, WIDTH), "model"),
    "up": weight((WIDTH, HIDDEN), None, "model"),
    "down": weight((HIDDEN, WIDTH), "model"),
    "scales": weight((2, WIDTH)),
}
TOKENS = meshir.Spec((BATCH, LENGTH, WIDTH), np.float32, mesh.sharding("data"))


def layer_norm(x, scale):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale


def softmax(x):
    odds = np.exp(x - meshir.stop_gradient(x.max(-1, keepdims=True)))
    return odds / odds.sum(-1, keepdims=True)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def attention(weights, x):
    q, k, v = np.einsum("bsd,ndhe->nbhse", x, weights["qkv"])
    scores = q @ k.mT / q.shape[-1] ** 0.5
    scores = np.where(np.tri(LENGTH, dtype=bool), scores, -np.inf)
    return np.einsum("bhse,hed->bsd", softmax(scores) @ v, weights["out"])


def block(weights, x):
    x = x + attention(weights, layer_norm(x, weights["scales"][0]))
    return x + gelu(layer_norm(x, weights["scales"][1]) @ weights["up"]) @ weights["down"]


def loss(weights, x, target):
    return np.mean((block(weights, x) - target) ** 2)


def partitioned_gradient():
    module = meshir.trace(meshir.grad(loss), WEIGHTS, TOKENS, TOKENS)
    meshir.run_passes(module, "optimize,partition")
    return module


if __name__ == "__main__":
    print(partitioned_gradient())
