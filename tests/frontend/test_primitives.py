"""User-defined ops go through the same machinery as the built-in ones."""

import numpy as np
import pytest
from traced import assert_alike, assert_like_numpy, assert_standard, normal, refusal

import meshir
from meshir import Spec, grad, vmap
from meshir.dialects.func import entry_function
from meshir.ir import SymbolTable
from meshir.passes.call_graph import CallGraph
from meshir.passes.effect_analysis import EffectAnalysis
from support import transformed

X, W = normal(4, 8), normal(8, 2)
on = meshir.Mesh(x=2, y=2).sharding
LOG, COUNT = meshir.Effect("log", ordered=True), meshir.Effect("count")
seen = []


@meshir.primitive(sharding="...k,kj->...j", summed="k")
def project(x, w, *, scale=1.0):
    seen.append((x.shape, w.shape))
    return scale * (x @ w)


@project.define_jvp
def _(inputs, result, tangents, *, scale):
    return scale * (tangents[0] @ inputs[1] + inputs[0] @ tangents[1])


@meshir.primitive(
    name="stats.peak",
    sharding="ij->i,i",
    infer=lambda x: (Spec(x.shape[:1], x.dtype), Spec(x.shape[:1], int)),
)
def peak(x):
    return x.max(1), x.argmax(1)


@peak.define_vjp
def _(inputs, result, cotangent):
    return np.where(np.arange(inputs[0].shape[1]) == result[1][:, None], cotangent[0][:, None], 0)


@meshir.primitive(infer=lambda x, *, tag: None, effects=[LOG])
def log(x, *, tag):
    seen.append((tag, x.tolist()))


@meshir.primitive(effects=[COUNT])
def counted(x):
    seen.append("counted")
    return x


@pytest.fixture(autouse=True)
def _forget():
    seen.clear()


def test_it_runs_prints_and_parses():
    module = assert_like_numpy(lambda x, w: peak(project(x, w, scale=0.5)), X, W)
    assert (
        "user.project(%x, %w) {scale = 5.000000e-01 : f64} : (tensor<4x8xf32>, tensor<8x2xf32>) -> tensor<4x2xf32>"
        in str(module)
    )
    for generic in (False, True):
        assert_alike(meshir.parse(module.to_text(generic))(X, W), module(X, W))
    with pytest.raises(meshir.Error, match="'k' has the sizes 8 and 7"):
        meshir.parse(str(module).replace("8x2", "7x2"))


def test_static_parameters_survive_the_text():
    @meshir.primitive
    def note(x, *, name, location):
        seen.append((name, location))
        return x

    values = (1, -2.5, True, None, 'a"b', ((1, 2), ()), np.dtype("f"))
    meshir.parse(str(meshir.trace(lambda x: note(x, name=values, location=np.arange(2)), X)))(X)
    assert repr(seen) == repr([(values, np.arange(2))])
    assert "a static parameter must be" in refusal(lambda x: note(x, name=x, location=0), X)


def test_pure_ones_fold_merge_and_die_but_effects_stay():
    def function(x):
        counted(x), peak(x)
        return project(X, W), project(x, W) + project(x, W)

    module = meshir.trace(function, X)
    meshir.run_passes(module, "optimize")
    assert [str(module).count(name) for name in ("user.project", "stats.peak", "user.counted")] == [
        1,
        0,
        1,
    ]
    assert_alike(module(X), function(X))


def test_it_propagates_and_partitions():
    def function(x, w):
        return project(x, w), peak(x)

    module = meshir.trace(function, Spec(X.shape, sharding=on("x", "y")), W)
    meshir.run_passes(module, "partition")
    assert entry_function(module).input_shardings()[1].spell_body() == '<@mesh, [{"y"}, {}]>'
    results = module(X, W)
    assert seen == [((2, 4), (4, 2))] * 4
    assert_alike(results, function(X, W))


def test_it_takes_symbolic_sizes():
    module = meshir.trace(lambda x: project(x, W).reshape(x.shape[0], 2, 1), Spec(("b", 8)))
    assert_alike(module(X), (X @ W)[..., None])


def test_derivatives_come_from_either_rule_also_for_parsed_text():
    def loss(x, w):
        return peak(project(x, w, scale=2.0))[0].sum()

    expected = grad(lambda x, w: (2 * x @ w).max(1).sum(), (0, 1))(X, W)
    assert_alike(grad(loss, (0, 1))(X, W), expected)
    module = meshir.parse(str(meshir.trace(loss, X, W)))
    meshir.run_passes(module, "grad")
    assert_alike(module(X, W)[-2:], expected)
    assert "has no derivative rule" in refusal(grad(lambda x: counted(x).sum()), X)


def test_forward_mode_asks_for_the_missing_rule():
    message = refusal(lambda x: meshir.jvp(lambda y: peak(y)[0], (x,), (x,)), X)
    assert "has only a vjp rule, and forward mode needs one from define_jvp" in message


def test_batching_uses_the_rule_the_decomposition_or_a_loop():
    def make():
        return meshir.primitive(lambda x, y: x * y[::-1], name="mirror")

    looped, ruled, decomposed = make(), make(), make()
    ruled.define_batch(lambda x, y: x * y[:, ::-1])
    decomposed.define_decomposition(lambda x, y: x * y[::-1])
    for function in (looped, ruled, decomposed):
        module = meshir.trace(vmap(function, (0, None)), X, X[0])
        assert ("stablehlo.while" in str(module)) == (function is looped)
        assert_alike(module(X, X[0]), X * X[0, ::-1])
    assert_alike(grad(lambda x: decomposed(x, x).sum())(X[0]), 2 * X[0, ::-1])


def chatty(x):
    def step(total, row):
        meshir.cond(row > 0, lambda: log(row, tag="positive"), lambda: None)
        return total + row, None

    log(x[0], tag="first")
    total, _ = meshir.scan(step, 0, x)
    log(total, tag="last")
    return total


def test_ordered_effects_keep_their_order_through_calls_and_control_flow():
    x = np.float32([1, -2, 4])
    chatty(x)
    once = list(seen)
    inner = meshir.trace(chatty, x)
    module = meshir.trace(lambda x: (inner(x), grad(chatty)(x)), x)
    assert '!stablehlo.token {meshir.effect = "log"}' in str(module)
    symbols = SymbolTable(module)
    effects = EffectAnalysis(module, symbols, CallGraph(module, symbols))
    assert effects.of(entry_function(module)) == {LOG}
    for passes in ("", "optimize"):
        meshir.run_passes(module, passes)
        seen.clear()
        assert_alike(module(x), (np.float32(3), np.ones_like(x)))
        assert seen == once * 2 and len(once) == 4


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (vmap(lambda x: log(x, tag="")), "effect"),
        (
            meshir.manual(on(), on())(lambda x: log(x, tag="")),
            "cannot have the ordered effect 'log'",
        ),
        (
            lambda x: meshir.while_loop(lambda x: log(x, tag="") or True, np.sin, x),
            "the condition of while_loop cannot have",
        ),
        (lambda x: project(x, x), "'k' has the sizes 8 and 4"),
        (lambda x: project(x, W, scael=1), "did you mean 'scale'?"),
        (lambda x: peak(x[0]), "'ij' does not fit operand 0"),
        (lambda x: meshir.primitive(lambda x: x), "the name of a primitive is a word"),
        (lambda x: meshir.primitive(np.sin, name="stablehlo.sine"), "a dialect of your own"),
        (lambda x: meshir.primitive(chatty, sharding="ii->i"), "no letter twice"),
        (lambda x: meshir.primitive(chatty, sharding="i->i", summed="i"), "in no result"),
        (lambda x: meshir.primitive(chatty, effects=["io"]), "made with meshir.Effect"),
    ],
)
def test_mistakes_are_explained(function, message):
    assert message in refusal(function, X)


def test_a_function_that_breaks_its_promise_is_caught():
    wrong = meshir.primitive(lambda x: x.T, name="wrong")
    with pytest.raises(
        meshir.Error,
        match=r"must give \(tensor<4x8xf32>\), but its function returns \(tensor<8x4xf32>\)",
    ):
        meshir.trace(wrong, X)(X)
    wrong.define_jvp(lambda inputs, result, tangents: tangents[0][0])
    assert "the jvp rule of user.wrong must be a float32[4, 8]" in refusal(
        grad(lambda x: wrong(x).sum()), X
    )


def test_lowering_leaves_standard_ops():
    twice = meshir.primitive(lambda x: 2 * x, name="Twice", sharding="...->...")
    four_times = meshir.primitive(lambda x: 4 * x, name="four_times")
    four_times.define_decomposition(
        lambda x: meshir.scan(lambda c, _: (twice(c), None), x, length=2)[0]
    )
    text = str(meshir.trace(four_times, X, in_shardings=on("x")))
    with pytest.raises(meshir.Error, match=r"'user\.Twice' op has no decomposition"):
        transformed(text, "lower-primitives")
    twice.define_decomposition(four_times)
    with pytest.raises(meshir.Error, match="leads back to it"):
        transformed(text, "lower-primitives")
    twice.define_decomposition(lambda x: x + x)
    module = transformed(text, "sdy-propagation-pipeline,lower-primitives")
    assert_standard(module)
    assert_alike(module(X), 4 * X)
    assert_alike(meshir.parse(str(meshir.trace(twice, X)))(X), 2 * X)
