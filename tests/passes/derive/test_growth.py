"""Batching copies each op of a loop once, however the loops nest and whatever they carry."""

import numpy as np
import pytest

import meshir
from meshir.passes.derive.batching import Batcher


def nested(x, depth=6):
    if not depth:
        return x
    return meshir.scan(lambda sum, _: (sum + nested(x, depth - 1), None), np.zeros(2), length=1)[0]


def shift(*carried):
    return [np.sin(value) for value in (carried[-1], *carried[:-1])]


def delay_line(x, step=shift):
    return meshir.scan(lambda c, _: (list(step(*c)), None), [x] + [np.zeros(2)] * 9, length=10)[0]


def through_a_call(x):
    return delay_line(x, meshir.trace(shift, *[np.zeros(2)] * 10))


@pytest.mark.parametrize("function", [nested, delay_line, through_a_call])
def test_no_op_is_batched_twice(function, monkeypatch):
    batch, seen, visit = np.float64([[1, 2], [3, 4]]), [], Batcher._visit
    module = meshir.trace(function, batch[0])
    expected = np.stack([meshir.evaluate(module, x)[0] for x in batch])
    monkeypatch.setattr(Batcher, "_visit", lambda *given: seen.append(given[1]) or visit(*given))
    meshir.run_passes(module, "vmap")
    assert len(seen) == len(set(seen))
    np.testing.assert_allclose(meshir.evaluate(module, batch)[0], expected)
