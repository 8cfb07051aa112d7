from collections import Counter

import pytest

import meshir
from meshir.dialects.stablehlo import Abs, Cosine, Negate, Sine, Tanh
from meshir.ir.patterns import PatternSet
from meshir.passes.greedy import apply_patterns

PROGRAM = """
func.func @main(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %unused = stablehlo.abs %x : tensor<f32>
  %wave = stablehlo.sine %x : tensor<f32>
  return %wave : tensor<f32>
}
"""


def body_of(module):
    return list(module.body.block.first.body.block)[:-1]


def test_the_higher_benefit_wins_and_new_ops_inherit_place_and_name():
    rules, module, counts = PatternSet(), meshir.parse(PROGRAM), Counter()

    @rules(Sine)
    def to_cosine(op):
        return Cosine(op.x)

    @rules(Sine, benefit=2)
    def to_tanh(op):
        return Tanh(Abs(op.x).result)

    assert apply_patterns(module, rules, counts)
    assert [(type(op), op.location.position().line) for op in body_of(module)] == [
        (Abs, 4),
        (Tanh, 4),
    ]
    assert "%wave = stablehlo.tanh" in str(module)
    assert counts == {"to_tanh": 1, "dead ops removed": 1}


def test_a_rule_may_edit_in_place_and_what_it_adds_is_folded():
    rules, module = PatternSet(), meshir.parse(PROGRAM)

    @rules(Sine)
    def use_second_argument(op):
        x, y = op.block.arguments
        if op.x is not x:
            return None
        op.set_operand(0, Negate(Negate(y).result).result)
        return op

    apply_patterns(module, rules)
    assert "stablehlo.sine %y" in str(module) and len(body_of(module)) == 1


def test_a_rule_is_not_tried_without_the_op_that_must_feed_it():
    rules, module = PatternSet(), meshir.parse(PROGRAM)
    rules(Sine, fed_by=Negate)(lambda op: pytest.fail("it was tried"))
    assert apply_patterns(module, rules)


def test_patterns_that_undo_each_other_are_named():
    rules = PatternSet()

    @rules(Sine)
    def there(op):
        return Cosine(op.x)

    @rules(Cosine)
    def back(op):
        return Sine(op.x)

    with pytest.raises(meshir.Error, match=r"not settled .* 'back', 'there'") as caught:
        apply_patterns(meshir.parse(PROGRAM), rules)
    assert caught.value.line == 4
    assert not apply_patterns(meshir.parse(PROGRAM), rules, max_rewrites=5)


def test_a_chain_deeper_than_the_stack_is_rewritten():
    steps = (f"%v{i + 1} = stablehlo.negate %v{i} : tensor<f32>\n" for i in range(8000))
    head, tail = (
        "func.func @main(%v0: tensor<f32>) -> tensor<f32> {",
        "return %v8000 : tensor<f32>}",
    )
    module = meshir.parse(head + "".join(steps) + tail)
    apply_patterns(module, PatternSet())
    assert body_of(module) == []
