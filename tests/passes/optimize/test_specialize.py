import numpy as np
import pytest

import meshir
from meshir.dialects.func import entry_function
from meshir.passes.manager import PassManager
from meshir.passes.optimize.specialize import Specialize
from meshir.passes.pipeline_text import parse_pipeline
from meshir.runtime.inputs import random_inputs
from support import transformed

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

SCALE = """
func.func @main(%x: tensor<?x2xf32> {tf.aliasing_output = 1 : i32}, %factor: tensor<2xf32>, %n: tensor<i8>)
    -> (tensor<2xf32>, tensor<?x2xf32>) {
  %square = stablehlo.multiply %factor, %factor : tensor<2xf32>
  %wave = stablehlo.sine %x : tensor<?x2xf32>
  return %square, %wave : tensor<2xf32>, tensor<?x2xf32>
}
"""


def names_in(module):
    return [op.name.partition(".")[2] for op in module.walk()]


def test_a_training_step_becomes_an_inference_program():
    mesh = jax.make_mesh((2,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
    by_row = jax.NamedSharding(mesh, jax.P("data"))

    def step(w, momentum, x, mask, labels, training):
        def loss(w):
            hidden = lax.with_sharding_constraint(jnp.tanh(x @ w), by_row)
            logits = lax.cond(training, lambda: hidden * mask, lambda: hidden) @ w
            return jnp.mean((logits - labels) ** 2), logits

        gradient, logits = jax.grad(loss, has_aux=True)(w)
        momentum = 0.9 * momentum + lax.with_sharding_constraint(gradient, by_row)
        return {"logits": logits, "momentum": momentum, "w": w - jnp.sqrt(momentum)}

    arrays = list(np.random.default_rng(0).standard_normal((5, 4, 4), np.float32))
    text = jax.jit(step).lower(*arrays, True).as_text(debug_info=True)
    module = transformed(text, "specialize{bind=training=false keep=logits drop-unused-arguments}")
    work = [name for name in names_in(module) if name not in ("module", "mesh", "func", "return")]
    assert work == ["dot_general", "tanh", "sharding_constraint", "dot_general"]
    (logits,) = meshir.evaluate(module, arrays[0], arrays[2])
    np.testing.assert_allclose(logits, step(*arrays, False)["logits"], rtol=1e-5, atol=1e-6)


def scanned(x):
    return lax.scan(lambda total, row: (total + row, total * row), jnp.zeros(4), x)[1]


def looped(x):
    return lax.fori_loop(0, 3, lambda i, y: y + jnp.ones_like(y) * x.shape[0], x)


def convolved(x):
    return lax.conv_general_dilated(x.T[None], jnp.ones((2, 4, 3)), (2,), "SAME")


POLYMORPHIC = {
    "softmax": lambda x: jax.nn.softmax(x.reshape(-1, 2)) + jnp.arange(2 * x.shape[0])[:, None],
    "scan": scanned,
    "loop": looped,
    "branch": lambda x: lax.cond(x.sum() > 0, lambda: x[::-1], lambda: jnp.zeros_like(x)),
    "pad and slice": lambda x: jnp.pad(x, ((x.shape[0], 1), (0, 0)))[1:-1:2],
    "gather": lambda x: x[jnp.argsort(x[:, 0])][:, jnp.array([3, 1])],
    "running sum": lambda x: jnp.cumsum(x, 0),
    "top k": lambda x: lax.top_k(jnp.concatenate([x, 2 * x]).T, x.shape[0])[0],
    "convolution": convolved,
    "random": lambda x: x + jax.random.uniform(jax.random.key(0, impl="rbg"), x.shape),
}


@pytest.mark.parametrize("name", POLYMORPHIC)
@pytest.mark.parametrize("passes", ["specialize{shapes=x=6x4}", "refine-shapes,symbol-dce"])
def test_a_symbolic_batch_becomes_static(name, passes):
    function = jax.jit(lambda x: POLYMORPHIC[name](x))
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4"), jnp.float32)
    module = meshir.parse(jax.export.export(function)(spec).mlir_module())
    main = entry_function(module)
    if passes.startswith("refine"):  # alone it meets the calls, which `specialize` inlines
        main.arguments[0].type = main.arguments[0].type.with_shape((6, 4))
        main.update_type()
        PassManager().run(module, parse_pipeline(passes))
    else:
        meshir.run_passes(module, passes)
    assert "?" not in str(module) and "custom_call" not in names_in(module)
    (x,) = random_inputs(main)
    np.testing.assert_allclose(meshir.evaluate(module, x)[0], function(x), rtol=1e-5, atol=1e-6)


def test_a_size_that_breaks_the_symbolic_shape_is_refused():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2 * b"), jnp.float32)
    text = jax.export.export(jax.jit(jnp.sin))(spec).mlir_module()
    with pytest.raises(meshir.Error, match="Division had remainder 1"):
        transformed(text, "specialize{dynamic-size=5}")


def test_a_size_that_a_loop_changes_stays_dynamic():
    module = transformed(
        """func.func @main(%x: tensor<?x?xf32>, %p: tensor<i1>) -> tensor<?x?xf32> {
          %0 = stablehlo.while(%y = %x) : tensor<?x?xf32> cond { stablehlo.return %p : tensor<i1> }
          do {
            %1 = stablehlo.concatenate %y, %y, dim = 0
              : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
            stablehlo.return %1 : tensor<?x?xf32>
          }
          return %0 : tensor<?x?xf32>
        }""",
        "specialize{dynamic-size=3}",
    )
    assert "(%x: tensor<3x3xf32>, %p: tensor<i1>) -> tensor<?x3xf32>" in str(module)


def test_sizes_pass_through_a_manual_computation():
    module = transformed(
        """sdy.mesh @mesh = <["x"=2]>
        func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
          %0 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}]>]
              out_shardings=[<@mesh, [{"x"}]>] manual_axes={"x"} (%a: tensor<?xf32>) {
            %1 = stablehlo.sine %a : tensor<?xf32>
            sdy.return %1 : tensor<?xf32>
          } : (tensor<?xf32>) -> tensor<?xf32>
          return %0 : tensor<?xf32>
        }""",
        "specialize{dynamic-size=8}",
    )
    assert "sine %a : tensor<4xf32>" in str(module) and "?" not in str(module)


def test_values_come_from_text_files_and_python(tmp_path):
    np.save(tmp_path / "factor.npy", np.array([2, 3], np.float32))
    for passes in (
        "specialize{bind=factor=[2,3],n=1 keep=square}",
        f"specialize{{bind=1={tmp_path / 'factor.npy'} keep=0}}",
        Specialize(bind={"factor": [2, 3]}, keep=[0]),
    ):
        text = str(transformed(SCALE, passes))
        assert "dense<[4.000000e+00, 9.000000e+00]>" in text and "aliasing" not in text


def test_a_donated_argument_follows_its_result():
    assert "tf.aliasing_output = 0" in str(transformed(SCALE, "specialize{keep=wave}"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("bind=factr=1", "none is 'factr'; did you mean 'factor'"),
        ("bind=3=1", "has 3 arguments, and none is '3'"),
        ("bind=factor=[1,2,3]", "must be a tensor<2xf32>, but is a tensor<3xf32>"),
        ("bind=n=300", "values that int8 cannot represent"),
        ("bind=n=yes", "expected true, 0.5"),
        ("bind=n", "expected NAME=VALUE"),
        ("bind=n=missing.npy", "cannot read missing.npy"),
        ("shapes=x=4x3", "cannot become a tensor<4x3xf32>"),
        ("shapes=x=4", "cannot become a tensor<4xf32>"),
        ("keep=2", "has 2 results, and none is '2'"),
        ("entry=mian", "no function @mian"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(meshir.Error) as caught:
        transformed(SCALE, f"specialize{{{options}}}")
    assert message in str(caught.value)
