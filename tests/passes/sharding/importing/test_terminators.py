"""MLIR lets any terminator end a function. Each pass and command copes, or says where it cannot."""

import contextlib

import numpy as np
import pytest

import meshir
from meshir.passes.registry import pass_names
from support import command, transformed

T = "tensor<8xf32>"
SPLIT = '{sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}'
ENDS = {
    "stablehlo": f"stablehlo.return %b : {T}",
    "too few": "stablehlo.return",
    "too many": f"stablehlo.return %b, %b : {T}, {T}",
    "unknown": '"my.stop"() : () -> ()',
    "branch": f'"my.go"(%b)[^next] : ({T}) -> ()\n^next(%c: {T}):\nreturn %c : {T}',
}


def program(end, is_called):
    def function(name, op, last):
        return f"func.func {name}(%a: {T} {SPLIT}) -> {T} {{\n%b = {op}\n{last}\n}}\n"

    mesh, negate = 'sdy.mesh @mesh = <["x"=2]>\n', f"stablehlo.negate %a : {T}"
    if not is_called:
        return mesh + function("@main", negate, end)
    main = function("@main", f"call @f(%a) : ({T}) -> {T}", f"return %b : {T}")
    return mesh + main + function("private @f", negate, end)


@pytest.mark.parametrize("is_called", [False, True])
def test_stablehlo_return_acts_as_return(is_called):
    text = program(ENDS["stablehlo"], is_called)
    assert f"-> ({T} {SPLIT})" in str(transformed(text, "sdy-propagation-pipeline"))
    x = np.arange(8, dtype="f4")
    np.testing.assert_array_equal(meshir.evaluate(transformed(text, "partition"), x)[0], -x)


@pytest.mark.parametrize("end", ["too few", "too many"])
def test_what_needs_the_results_names_the_terminator(end):
    with pytest.raises(meshir.Error, match="ends @f without returning") as caught:
        transformed(program(ENDS[end], is_called=True), "partition")
    assert caught.value.line == 8


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_called", [False, True])
@pytest.mark.parametrize("end", ENDS)
def test_nothing_ends_in_a_traceback(end, is_called, tmp_path):
    (path := tmp_path / "odd.mlir").write_text(text := program(ENDS[end], is_called))
    for name in pass_names():
        module = meshir.parse(text, allow_unregistered_dialects=True)
        with contextlib.suppress(meshir.Error):
            meshir.run_passes(module, name)
    for name, *rest in (["check"], ["explain", "%a"], ["report"], ["run"], ["run", "--arena"]):
        assert command(name, path, *rest, "--allow-unregistered-dialect").status in (0, 1)
