"""What a program says beyond its values outlasts the passes, or goes when it no longer fits."""

import numpy as np
import pytest

import meshir
from meshir.passes.planning.fusion.fuse import Fuse
from support import transformed

X = np.float32([1, 2, 3, 4])
HOST = '{mhlo.frontend_attributes = {_xla_compute_type = "host"}}'
MESH = meshir.Mesh(x=2)


def program(body, attributes=""):
    header = f"func.func @main(%a: T, %b: T {attributes}) -> T"
    return f"{header} {{\n{body}\nreturn %r : T\n}}".replace("T", "tensor<4xf32>")


def stopped(**options):
    return str(meshir.trace(lambda x: np.sum(x * meshir.stop_gradient(x)), X, **options))


@pytest.mark.parametrize("passes", ["unfuse", "fuse,sdy-propagation-pipeline", "fuse,partition"])
def test_a_stopped_gradient_stays_stopped(passes):
    assert meshir.evaluate(transformed(stopped(), f"{passes},grad"), X)[0].tolist() == X.tolist()


@pytest.mark.parametrize("between", ["cse", "vmap", "fuse"])
def test_a_rule_that_partitioning_opened_is_missed(between):
    text = str(transformed(stopped(in_shardings=MESH.sharding("x")), f"partition,{between}"))
    with pytest.raises(meshir.Error, match="stop_gradient was inlined"):
        transformed(text, "jvp")


@pytest.mark.parametrize("passes", ["optimize{fast-math}", "fuse", "vmap", "grad{value=true}"])
@pytest.mark.parametrize(
    "body",
    [
        f"%0 = stablehlo.negate %a : T\n%r = stablehlo.add %b, %0 {HOST} : T",
        f"%0 = stablehlo.negate %a {HOST} : T\n%r = stablehlo.add %a, %0 : T",
        f"%0 = stablehlo.constant dense<2.0> : T\n%1 = stablehlo.sine %0 {HOST} : T\n"
        "%r = stablehlo.multiply %1, %a : T",
    ],
)
def test_an_op_stays_on_the_host(body, passes):
    assert HOST in str(transformed(program(body), passes))


@pytest.mark.parametrize("passes", ["vmap", "grad"])
def test_the_work_of_a_call_stays_on_the_host(passes):
    callee = program("%r = stablehlo.multiply %a, %b : T").replace("@main", "private @f")
    module = transformed(program(f"%r = call @f(%a, %b) {HOST} : (T, T) -> T") + callee, passes)
    work = [op for op in module.body.block.first.walk() if op.name.endswith(("call", "multiply"))]
    assert work and all(HOST[1:-1] in str(op.attributes) for op in work)


@pytest.mark.parametrize(
    ("passes", "fits"),
    [
        ("vmap", True),
        ("vmap{in-axes=0,none}", False),
        ("vmap{size=4 out-axes=1}", False),
        ("grad", False),
    ],
)
def test_an_alias_stays_only_if_it_fits(passes, fits):
    text = program("%r = stablehlo.add %a, %b : T", "{tf.aliasing_output = 0 : i32}")
    assert ("tf.aliasing_output" in str(transformed(text, passes))) == fits


def test_fusing_again_uses_the_same_hardware(tmp_path, monkeypatch):
    path = tmp_path / "slow.toml"
    path.write_text('base = "cpu"\nlaunch = 0.25\n[flops_by_type]\nf32 = 7e3\n')
    plain = meshir.trace(lambda x: np.sin(x) * x, X, in_shardings=MESH.sharding("x"))
    text = str(transformed(str(plain), [Fuse(hardware=str(path))]))
    path.unlink()
    used, find = [], Fuse._hardware
    monkeypatch.setattr(Fuse, "_hardware", lambda *given: used.append(find(*given)) or used[-1])
    transformed(text, "sdy-propagation-pipeline,partition")
    assert [(found.launch, found.flops_by_type["f32"]) for found in used] == [(0.25, 7e3)] * 2
    assert "slow" not in text


def test_a_sharding_that_vmap_cannot_extend_is_refused():
    text = program("%r = stablehlo.add %a, %b : T", '{mhlo.sharding = "{devices=[2]<=[2]}"}')
    with pytest.raises(meshir.Error, match="run import-shardings first"):
        transformed(text, "vmap")
    assert "sdy.sharding" in str(transformed(text, "import-shardings,vmap"))
