"""Rounds after the first skip most ops, and still give what full sweeps give."""

import pytest
from sharded_programs import Program

from meshir.passes.sharding.propagation import priorities
from meshir.passes.sharding.propagation.engine import Engine
from support import transformed

pytestmark = pytest.mark.filterwarnings("ignore:.*members with different shardings")
PASSES = "sdy-import-pipeline,sdy-add-func-data-flow-edges,sdy-sharding-group-import,"
PASSES += "sdy-user-priority-propagate"


def test_the_outcome_is_that_of_full_sweeps(monkeypatch):
    programs = [(program.text(), program.features) for program in map(Program, range(200))]
    texts = [text for text, features in programs if "priorities" in features]
    sparse = [str(transformed(text, PASSES)) for text in texts]
    monkeypatch.setattr(priorities, "LaterRounds", lambda engine: engine)
    assert len(texts) > 20
    assert sparse == [str(transformed(text, PASSES)) for text in texts]


def chain_of_priorities(count):
    steps = (
        f'%v{i + 1} = sdy.sharding_constraint %v{i} <@m, [{{"{"xy"[i % 2]}", ?}}p{i}]> : !t\n'
        for i in range(count)
    )
    return f"""!t = tensor<8xf32>
    sdy.mesh @m = <["x"=2, "y"=4]>
    func.func @main(%v0: !t) -> !t {{ {"".join(steps)} return %v{count} : !t }}"""


def test_visits_grow_linearly_with_the_priorities(monkeypatch):
    visits, work_off = [], Engine._work_off

    def counted(engine, worklist, index):
        visits[-1] += len(worklist)
        work_off(engine, worklist, index)

    monkeypatch.setattr(Engine, "_work_off", counted)
    for count in (30, 300):
        visits.append(0)
        transformed(chain_of_priorities(count), PASSES)
    assert visits[1] < 12 * visits[0]
