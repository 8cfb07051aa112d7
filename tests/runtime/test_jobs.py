import threading
from functools import partial

import numpy as np
import pytest
from planned_programs import behaviour, random_module

import meshir
from meshir.runtime import custom_calls, jobs
from meshir.runtime.interpreter import Interpreter
from meshir.runtime.jobs import ThreadedInterpreter
from support import ROOT, command

S = "tensor<i32>"
PATIENCE = 30  # seconds after which a broken queue fails the test instead of hanging it
ENDLESS = f"""stablehlo.while(%i = %x) : {S} cond {{
    %yes = stablehlo.custom_call @looping() : () -> tensor<i1>
    stablehlo.return %yes : tensor<i1>
  }} do {{ stablehlo.return %i : {S} }}"""


@pytest.fixture(autouse=True)
def every_op_is_worth_a_thread(monkeypatch):
    monkeypatch.setattr(jobs, "_WORTH_A_THREAD", 0)
    monkeypatch.setattr(custom_calls, "_registered", {})


def call(target, effect=False):
    return f"stablehlo.custom_call @{target}(%x) {{has_side_effect = {str(effect).lower()}}} : ({S}) -> {S}"


def run(*ops, jobs=3, **targets):
    for name, function in targets.items():
        meshir.register_custom_call(name)(function)
    body = "\n".join(f"%{index} = {op}" for index, op in enumerate(ops))
    module = meshir.parse(f"func.func @main(%x: {S}) {{\n{body}\nreturn\n}}")
    ThreadedInterpreter(module, jobs, max_ops=10**7).run(0)


def failing(message, after=None):
    def fail(x):
        assert after is None or after.wait(PATIENCE)
        raise meshir.Error.at(None, message)

    return fail


@pytest.mark.parametrize("seed", range(100, 130))
def test_results_and_effects_are_those_of_one_thread(seed):
    module = random_module(seed)
    assert behaviour(module, partial(ThreadedInterpreter, jobs=2 + seed % 3)) == behaviour(module)


def test_independent_ops_run_at_once_and_no_thread_is_left():
    barrier, threads = threading.Barrier(3, timeout=PATIENCE), threading.active_count()
    run(*[call("meet")] * 3, meet=lambda x: np.int32(barrier.wait()))
    assert threading.active_count() == threads


def test_random_numbers_are_drawn_in_order():
    draw = "stablehlo.rng %x, %y, %shape, distribution = UNIFORM : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<4xf32>"
    module = meshir.parse(f"""func.func @main(%x: tensor<f32>, %y: tensor<f32>) -> (tensor<4xf32>, tensor<4xf32>) {{
      %shape = stablehlo.constant dense<4> : tensor<1xi64>
      %0 = {draw}
      %1 = {draw}
      return %0, %1 : tensor<4xf32>, tensor<4xf32>
    }}""")
    expected = Interpreter(module, seed=7).run(0, 1)
    np.testing.assert_array_equal(ThreadedInterpreter(module, 4, seed=7).run(0, 1), expected)


def test_the_first_error_in_program_order_wins():
    later_has_begun = threading.Event()

    def later(x):
        later_has_begun.set()
        raise meshir.Error.at(None, "later")

    with pytest.raises(meshir.Error, match="earlier") as caught:
        run(
            call("earlier"), call("later"), earlier=failing("earlier", later_has_begun), later=later
        )
    assert caught.value.line == 2


def test_no_effect_happens_after_a_failure():
    logged = []
    with pytest.raises(meshir.Error, match="broken"):
        run(call("fail"), call("log", effect=True), fail=failing("broken"), log=logged.append)
    assert logged == []


@pytest.mark.parametrize("effect", [False, True])
def test_a_failure_stops_a_later_endless_loop(effect):
    has_begun, rounds = threading.Event(), []

    def looping():
        has_begun.set()
        rounds.append(None)
        return np.True_

    with pytest.raises(meshir.Error, match="broken"):
        run(call("fail", effect), ENDLESS, fail=failing("broken", has_begun), looping=looping)
    assert len(rounds) < 10**6


def test_the_observer_sees_every_op():
    def observed(interpreter):
        seen = []
        behaviour(module, partial(interpreter, observer=lambda op, *_: seen.append(id(op))))
        return sorted(seen)

    module = random_module(3)
    assert observed(partial(ThreadedInterpreter, jobs=3)) == observed(Interpreter) != []


def test_the_command():
    sample = ROOT / "samples/collective_matmul.mlir"
    assert command("run", sample, "--jobs", "4") == command("run", sample)
    for flags in (["0"], ["many"], ["2", "--arena"], ["2", "--backend", "xla"]):
        outcome = command("run", sample, "--jobs", *flags)
        assert (outcome.status, "--jobs" in outcome.stderr) == (2, True)
