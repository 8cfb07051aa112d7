"""`trip_count`, against counting in Python."""

import itertools
import operator

import pytest
from derive_checks import program

from meshir.dialects.stablehlo import While
from meshir.dialects.stablehlo.trip_counts import trip_count


def counted(start, step, direction, limit, update="add", swapped=False, type="tensor<i8>"):
    pair = "%n, %i" if swapped else "%i, %n"
    first = f"hlo.constant dense<{start}> : {type}" if start is not None else f"hlo.abs %x : {type}"
    _, main = program(
        f"%x: {type}",
        f"""
  %start = {first}
  %wide = hlo.constant dense<{limit}> : Ti
  %limit = hlo.convert %wide : (Ti) -> {type}
  %0:2 = hlo.while(%i = %start, %n = %limit) : {type}, {type}
  cond {{
    %t = hlo.compare {direction}, {pair} : ({type}, {type}) -> Tb
    hlo.return %t : Tb
  }} do {{
    %step = hlo.constant dense<{step}> : {type}
    %j = hlo.{update} %i, %step : {type}
    hlo.return %j, %n : {type}, {type}
  }}""",
    )
    return trip_count(next(op for op in main.walk() if isinstance(op, While)))


@pytest.mark.parametrize("direction", ["LT", "LE", "GT", "GE", "NE", "EQ"])
@pytest.mark.parametrize("swapped", [False, True])
def test_it_is_the_number_of_steps_until_the_condition_fails(direction, swapped):
    holds = getattr(operator, direction.lower())
    for start, step, limit in itertools.product((-3, 4), (-2, 1, 3), (-3, 4, 7)):
        pairs = ((start + step * count, limit) for count in range(30))
        verdicts = [holds(*(pair[::-1] if swapped else pair)) for pair in pairs]
        expected = verdicts.index(False) if False in verdicts else None
        assert counted(start, step, direction, limit, swapped=swapped) == expected


def test_counting_down_by_subtraction():
    assert counted(9, 2, "GE", 0, update="subtract") == 5


@pytest.mark.parametrize(
    "arguments",
    [
        (None, 1, "LT", 5),
        (0, 0, "LT", 5),
        (1, 2, "LT", 50, "multiply"),
        (0, 100, "LT", 120),  # the counter wraps around
        (0, 1, "LT", 300),  # the limit does not survive its conversion
    ],
)
def test_other_loops_have_none(arguments):
    assert counted(*arguments) is None
