"""Each sample runs, and teaches what its comments say."""

import numpy as np
import pytest

import meshir
from meshir.dialects.func import entry_function
from support import ROOT, transformed

# For each sample: what it computes, and the axes that named values have after propagation.
LESSONS = {
    "mlp": (
        lambda x, up, down: [np.tanh(x @ up) @ down],
        {"hidden": "data|model", "w_down": "model|"},
    ),
    "open_dimensions": (
        lambda a, b, c, d: [(a + b) * c - d],
        {"open": "x|y", "closed": "x|", "no_y": "x|"},
    ),
    "constraints": (lambda a, b: [np.sin(a), np.exp(b)], {"waves": "|x", "b": "x|"}),
    "groups": (lambda weights: [np.zeros_like(weights)], {"momentum": "x|y"}),
    "priorities": (lambda a, b: [a + b], {"sum": "|x"}),
    "sub_axes": (lambda flat: [flat * flat], {"grid": "x:(1)2|x:(2)2", "y": "x"}),
    "loop": (
        lambda x, w: [np.tanh(np.tanh(np.tanh(x @ w) @ w) @ w)],
        {"y": "data|", "mixed": "data|"},
    ),
    "manual_matmul": (lambda x, w: [x @ w], {"x": "|model", "w": "model|"}),
    "collective_matmul": (lambda x, w: [x @ w], {"x": "|ring", "y": "|ring"}),
    "nested_manual": (lambda x: [np.sin(x) ** 2], {"x": "data|model", "waves": "|model"}),
}


def text_of(name):
    return (ROOT / "samples" / f"{name}.mlir").read_text()


@pytest.mark.parametrize("name", LESSONS)
def test_computes_what_it_says(name):
    module, rng = meshir.parse(text_of(name)), np.random.default_rng(0)
    inputs = [
        rng.normal(0, 0.3, a.shape).astype(np.float32) for a in entry_function(module).arguments
    ]
    for actual, expected in zip(
        meshir.evaluate(module, *inputs), LESSONS[name][0](*inputs), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("name", LESSONS)
def test_propagates_as_it_says(name):
    module = transformed(text_of(name), "sdy-propagation-pipeline")
    values = [*entry_function(module).arguments, *(r for op in module.walk() for r in op.results)]
    found = {
        value.name: "|".join(",".join(map(str, axes)) for axes in value.sharding.dim_axes).replace(
            '"', ""
        )
        for value in values
        if value.name in LESSONS[name][1]
    }
    assert found == LESSONS[name][1]


@pytest.mark.parametrize(
    "path", sorted((ROOT / "samples").glob("*.mlir")), ids=lambda path: path.stem
)
def test_every_sample_runs_on_random_inputs(path):
    from support import command

    assert command("run", path).status == 0
