"""jaxlib prints the same text, and refuses the same changes to it at the same line."""

import random
import re
from pathlib import Path

import meshir
from support import assert_round_trips_like_jaxlib, jaxlib_error_line

# Without its comments and its one shorthand, the syntax test is what jaxlib reads.
VALID = re.sub(r"//.*\n", "", Path(__file__).with_name("syntax.mlir").read_text())
VALID = VALID.replace("%d = sdy.sharding_group %c, id=3", "sdy.sharding_group %c group_id=3")
VALID = VALID.replace("@f(%d)", "@f(%c)")
AXES = ['"x"', '"y"', '"q"', '"x":(1)2', '"x":(2)2', '"x":(2)4', '"x", "y"', '"y", "x"', '"y", "y"']


def error_line(text):
    try:
        meshir.parse(text)
    except meshir.Error as error:
        return error.line
    return None


def test_round_trip():
    assert_round_trips_like_jaxlib(VALID)


def test_other_axes_are_judged_alike():
    rng = random.Random(0)
    places = list(re.finditer(r"(?<=\{)(\"[^{}?]*)?(?=\})", VALID))
    verdicts = set()
    for place in places:
        for axes in rng.sample(AXES, 5):
            text = VALID[: place.start()] + axes + VALID[place.end() :]
            verdicts.add(expected := jaxlib_error_line(text))
            assert error_line(text) == expected, text
    assert None in verdicts and len(verdicts) > 5
