import re

import pytest
from sharded_programs import Program

import meshir
from meshir.ir.sharding import spell_axes
from meshir.passes.sharding.listener import Cause, FunctionResult, Obstacle, Trace
from meshir.passes.sharding.propagation.pipeline import PropagationPipeline
from meshir.passes.sharding.propagation.propagate import BasicPropagate
from support import transformed

T = "tensor<8x8xf32>"
MESHES = 'sdy.mesh @mesh = <["x"=2, "y"=2, "z"=4]>\nsdy.mesh @other = <["x"=16]>\n'


def traced(arguments, body, result=T, propagation=None):
    """`arguments` maps names to shardings, or None. The body defines `%r`; `T` is an 8x8 tensor."""
    parameters = ", ".join(
        f"%{name}: T" + (f" {{sdy.sharding = #sdy.sharding<{on_mesh(dims)}>}}" if dims else "")
        for name, dims in arguments.items()
    )
    returned = result.partition(" ")[0]
    text = f"func.func @main({parameters}) -> ({result}) {{\n{body}\nreturn %r : {returned}\n}}"
    trace = Trace()
    module = meshir.parse(MESHES + re.sub(r"\bT\b", T, text))
    meshir.run_passes(module, (propagation or PropagationPipeline()).with_listener(trace))
    return trace


def on_mesh(dims):
    return dims if dims.startswith("@") else f"@mesh, {dims}"


def spell(place):
    name = "output" if isinstance(place.value, FunctionResult) else place.value.name
    return f"{name}[{place.dim}]"


def moves(trace):
    return [
        (spell(move.target), spell_axes(move.axes), spell(move.source), move.cause)
        for found in trace.moves.values()
        for move in found
    ]


def stops(trace, name):
    return [
        (stop.obstacle, spell_axes(stop.axes), spell(stop.source), stop.rival and spell(stop.rival))
        for value, found in trace.stops.items()
        for stop in found
        if value.name == name
    ]


def test_a_move_names_the_op_the_factor_and_the_round():
    trace = traced({"a": '[{"x"}p2, {}]'}, "%r = stablehlo.transpose %a, dims = [1, 0] : (T) -> T")
    assert moves(trace) == [
        ("r[1]", '{"x"}', "a[0]", Cause.RULE),
        ("output[1]", '{"x"}', "r[1]", Cause.FUNCTION_RESULT),
    ]
    (move,) = next(iter(trace.moves.values()))
    assert (move.op.name, move.factor, move.priority, move.phase) == (
        "stablehlo.transpose",
        1,
        2,
        0,
    )
    assert move.target.value.location.position().line == 4


def test_constraints_groups_and_edges_are_causes():
    body = """
        %c = sdy.sharding_constraint %a <@mesh, [{"x"}, {}]> : T
        %o = stablehlo.optimization_barrier %c : T
        sdy.sharding_group %o group_id=0 : T
        sdy.sharding_group %r0 group_id=0 : T
        %r = stablehlo.negate %r0 : T"""
    assert moves(traced({"a": None, "r0": None}, body))[:3] == [
        ("a[0]", '{"x"}', "c[0]", Cause.CONSTRAINT),
        ("o[0]", '{"x"}', "c[0]", Cause.EDGE),
        ("r0[0]", '{"x"}', "o[0]", Cause.GROUP),
    ]


ADD = "%r = stablehlo.add %a, %b : T"
SPLIT = '[{"x"}, {}]'


@pytest.mark.parametrize(
    ("b", "name", "obstacle", "rival"),
    [
        ('[{"y"}, {}]', "r", Obstacle.CONFLICT, "b[0]"),
        ('[{"y"}, {}]', "b", Obstacle.CONFLICT, "b[0]"),
        ("[{}, {}]", "b", Obstacle.CLOSED, None),
        ('[{?}, {"x"}]', "b", Obstacle.USED_ELSEWHERE, "b[1]"),
        ('[{?}, {}], replicated={"x"}', "b", Obstacle.REPLICATED, None),
        ('[{?}, {}], unreduced={"x"}', "b", Obstacle.UNREDUCED, None),
        ("@other, [{?}, {?}]", "r", Obstacle.DIFFERENT_MESHES, None),
    ],
)
def test_what_another_operand_stops(b, name, obstacle, rival):
    assert stops(traced({"a": SPLIT, "b": b}, ADD), name)[0] == (obstacle, '{"x"}', "a[0]", rival)


@pytest.mark.parametrize(
    ("body", "obstacle"),
    [
        ("%r = sdy.propagation_barrier %a allowed_direction=BACKWARD : T", Obstacle.BARRIER),
        ("%r = stablehlo.custom_call @opaque(%a) : (T) -> T", Obstacle.NO_RULE),
        (
            "%r = stablehlo.custom_call @f(%a) {sdy.sharding_rule = #sdy.op_sharding_rule<([i, j])"
            "->([i, j]) {i=8, j=8} blocked_propagation={i}, custom>} : (T) -> T",
            Obstacle.BLOCKED_FACTOR,
        ),
    ],
)
def test_what_an_op_stops(body, obstacle):
    assert stops(traced({"a": SPLIT}, body), "r") == [(obstacle, '{"x"}', "a[0]", None)]


def test_an_axis_behind_an_unsplit_factor_is_indivisible():
    body = "%r = stablehlo.reshape %a : (T) -> tensor<64xf32>"
    trace = traced({"a": '[{}, {"x"}]'}, body, "tensor<64xf32>")
    assert stops(trace, "r") == [(Obstacle.INDIVISIBLE, '{"x"}', "a[1]", None)]


def test_an_operand_gets_no_more_than_the_result():
    closed = "{sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {}]>]>}"
    trace = traced({"a": SPLIT, "b": None}, f"%r = stablehlo.add %a, %b {closed} : T")
    assert stops(trace, "b") == [(Obstacle.RESULT_LACKS_IT, '{"x"}', "a[0]", None)]


def test_the_basic_strategy_and_conservative_mode_have_their_own_obstacles():
    trace = traced({"a": SPLIT, "b": "[{}, {}]"}, ADD, propagation=BasicPropagate())
    assert stops(trace, "r")[0][0] is Obstacle.OTHER_TENSOR
    careful = BasicPropagate(conservative_propagation=True)
    trace = traced({"a": '[{"z":(1)2}, {}]', "b": None}, ADD, propagation=careful)
    assert stops(trace, "r")[0][0] is Obstacle.SUB_AXIS


@pytest.mark.filterwarnings("ignore:.*members with different shardings")
def test_listening_changes_nothing_and_every_new_axis_has_a_move():
    for seed in range(40):
        text, trace = Program(seed).text(), Trace()
        module = meshir.parse(text)
        written = {value.name for op in module.walk() for value in op.results if value.sharding} | {
            a.name for block in module.walk_blocks() for a in block.arguments if a.sharding
        }
        meshir.run_passes(module, PropagationPipeline().with_listener(trace))
        assert module.to_text() == transformed(text, "sdy-propagation-pipeline").to_text()
        for value, sharding in trace.shardings.items():
            is_plain_result = value.op is not None and value.op.name.startswith("stablehlo.")
            if sharding and is_plain_result and value.name not in written:
                moved = {move.target.dim for move in trace.moves.get(value, ())}
                assert moved >= {dim for dim, axes in enumerate(sharding.dim_axes) if axes}, seed
        for found in trace.moves.values():
            assert all(move.source.value in trace.shardings for move in found), seed
