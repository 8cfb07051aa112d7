"""The user's line of Python, in programs from JAX and in locations written by hand."""

import inspect

import pytest

import meshir
from meshir.passes.origins import CallStacks

jax = pytest.importorskip("jax")
P = jax.sharding.PartitionSpec
MESH = jax.sharding.AbstractMesh((4,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))


def pin(x, *axes):
    return jax.lax.with_sharding_constraint(x, jax.sharding.NamedSharding(MESH, P(*axes)))


def layer(x, weights):
    hidden = pin(x @ weights["kernel"].astype("float32"), "data")  # pinned
    hidden = jax.numpy.where(hidden > 0, hidden, x)  # first where
    return jax.numpy.where(hidden < 1, hidden, x), None  # second where


def loss(stacked, x):
    return jax.lax.scan(jax.checkpoint(layer), x, stacked)[0].sum()


def line_of(comment):
    lines, first = inspect.getsourcelines(layer)
    return first + next(i for i, line in enumerate(lines) if line.endswith(f"# {comment}\n"))


@pytest.fixture(scope="module")
def step():
    stacked = {"kernel": jax.ShapeDtypeStruct((3, 16, 16), "bfloat16")}
    sharding = jax.sharding.NamedSharding(MESH, P("data"))
    x = jax.ShapeDtypeStruct((8, 16), "float32", sharding=sharding)
    return meshir.from_jax(jax.jit(jax.value_and_grad(loss)), stacked, x)


def test_a_constraint_has_the_line_that_calls_its_wrapper_in_every_pass(step):
    found = meshir.explain(step, f"test_origins.py:{line_of('pinned')}")
    assert [each.stack.phase for each in found] == ["", "recomputed", "backward"]
    assert {each.stack.frames[0].function for each in found} == {"pin"}
    assert {each.stack.origin.function for each in found} == {"layer"}
    assert "# pinned\n  and 2 more, sharded alike: 1 recomputed, 1 backward" in str(found)
    assert "weights[&quot;kernel&quot;]" in found._repr_html_()


@pytest.mark.parametrize("comment", ["first where", "second where"])
def test_a_cached_function_has_the_line_of_each_caller(step, comment):
    first = meshir.explain(step, f"test_origins.py:{line_of(comment)}")[0]
    assert first.stack.position.line == line_of(comment)
    lines = {frame.position.line for frame in first.stack.frames if frame.function == "layer"}
    assert lines == {line_of(comment)}


def test_a_layers_cast_slice_goes_by_the_name_of_the_parameter(step):
    dot = next(op for op in step.walk() if op.name == "stablehlo.dot_general")
    assert [meshir.explain(step, v)[0].name for v in dot.operands] == [None, "stacked['kernel']"]
    assert meshir.explain(step, "Stacked/KERN")[0].name == "stacked['kernel']"


def test_a_line_without_ops_is_refused(step):
    with pytest.raises(meshir.Error, match="the nearest is line"):
        meshir.explain(step, "test_origins.py:1")


def stacks_of(*stacks, filename="<input>"):
    """An op for each stack of "function file line"."""

    def spelled(frames):
        first, *rest = frames
        frame = '"{}"("{}":{}:1)'.format(*first.split())
        return f"callsite({frame} at {spelled(rest)})" if rest else frame

    ops = (
        f'%{i} = stablehlo.abs %a : tensor<f32> loc("jit(step)/abs"({spelled(frames)}))'
        for i, frames in enumerate(stacks)
    )
    text = "func.func @main(%a: tensor<f32>) {\n" + "\n".join(ops) + "\nreturn\n}"
    module = meshir.parse(text, filename)
    found = CallStacks(module)
    return found, [found.of(op.location) for op in module.walk() if op.name == "stablehlo.abs"]


@pytest.mark.parametrize(
    ("inner", "is_passed_over"),
    [
        ("Dense.__call__ /env/site-packages/flax/linen/linear.py", True),
        ("Dense.__call__ flax/linen/linear.py", True),
        ("Dense.__call__ linear.py", True),
        ("tree_sum _tree_math.py", True),
        ("f /env/site-packages/other/ops.py", True),
        ("Attention.__call__ attention.py", False),
        ("f /home/me/flax/examples/net.py", False),
    ],
)
def test_libraries(inner, is_passed_over):
    _, (stack,) = stacks_of([f"{inner} 5", "step model.py 9"])
    assert stack.position.line == (9 if is_passed_over else 5)


def test_an_installed_model_comes_before_the_script_that_traces_it():
    _, (stack,) = stacks_of(["step site-packages/mine/net.py 5", "<module> run.py 9"])
    assert stack.position.line == 5


def test_a_shared_helper_is_passed_over_but_a_shared_layer_is_not():
    def lines(*inner):
        stacks = ([f"f a.py {line}", f"step a.py {at}"] for line in inner for at in (8, 9))
        return {stack.position.line for stack in stacks_of(*stacks)[1]}

    assert (lines(1), lines(1, 2)) == ({8, 9}, {1, 2})


def test_only_python_is_read_and_also_beside_the_program(tmp_path):
    for name in ("net.py", "notes.txt"):
        (tmp_path / name).write_text("first\n  second\n")
    written = ["f /gone/net.py 2"], [f"f {tmp_path}/notes.txt 2"], ["f net.py 7"]
    stacks, found = stacks_of(*written, filename=str(tmp_path / "in.mlir"))
    assert [stacks.text(stack.position) for stack in found] == ["second", "", ""]


def test_no_op_has_its_origin_in_the_code_that_traced_it(step):
    stacks = CallStacks(step)
    origins = [stacks.of(op.location).position for op in step.walk()]
    assert {position.filename for position in origins if position} == {__file__}
