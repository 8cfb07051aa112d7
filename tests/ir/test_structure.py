import copy
import gc
import pickle
import weakref

import pytest

import meshir
from meshir.dialects.func import Func, Return, entry_function
from meshir.dialects.stablehlo import Abs, Add, Negate, Subtract
from meshir.ir.attributes import FloatAttr, IntegerAttr
from meshir.ir.blocks import Block
from meshir.ir.builder import Builder
from meshir.ir.dense import DenseElements
from meshir.ir.equality import structurally_equal
from meshir.ir.locations import FileLocation
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import F32, I1, I32, TensorType

VECTOR = TensorType((4,), F32)
PROGRAM = """
func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %a = stablehlo.negate %x : tensor<4xf32>
  %b = stablehlo.add %a, %y : tensor<4xf32>
  %c = stablehlo.subtract %b, %a : tensor<4xf32>
  return %c : tensor<4xf32>
}"""


@pytest.fixture
def main():
    return entry_function(meshir.parse(PROGRAM))


def test_equal_types_and_attributes_are_one_object():
    assert TensorType(shape=(4,), element_type=F32) is VECTOR
    assert copy.deepcopy(VECTOR) is pickle.loads(pickle.dumps(VECTOR)) is VECTOR
    assert FloatAttr.of(0.0) is not FloatAttr.of(-0.0)
    assert FloatAttr.of(float("nan")) is FloatAttr.of(float("nan"))
    assert IntegerAttr(1, I1) is not IntegerAttr(1, I32)
    assert DenseElements.of(VECTOR, [2.0] * 4) is DenseElements.splat(VECTOR, 2.0)


def test_unused_constants_are_freed():
    constant = weakref.ref(DenseElements.of(VECTOR, [1.5, 2.5, 3.5, 9.25]))
    gc.collect()
    assert constant() is None


def test_only_ops_in_a_block_count_as_users(main):
    x = main.arguments[0]
    loose = Abs(x)
    assert loose not in x.users
    Builder.before(main.body.block.terminator).insert(loose)
    assert x.users[-1] is loose
    loose.erase()
    assert loose not in x.users


def test_the_builder_brings_along_nested_ops_and_locates_them():
    block, place = Block([VECTOR]), FileLocation("model.py", 3, 1)
    emit, (x,) = Builder(block, location=place), block.arguments
    emit.insert(Return([emit(Add(Negate(Abs(x).result).result, x))]))
    assert [type(op) for op in block] == [Abs, Negate, Add, Return]
    assert {op.location for op in block} == {place}
    meshir.verify(Func.around("f", block))


def test_a_replacement_takes_the_place_name_and_location(main):
    negate, add, subtract, _ = main.body.block
    new = Abs(negate.x)
    Rewriter().replace(negate, new)
    assert (new.next, new.result.name, new.location) == (add, "a", negate.location)
    assert set(new.result.users) == {add, subtract}
    assert negate.block is None


def test_order_queries_stay_right_under_insertion(main):
    last = main.body.block.terminator
    inserted = []
    for _ in range(200):
        inserted.append(Builder.before(last).insert(Abs(main.arguments[0])))
        assert inserted[-1].prev.is_before(inserted[-1]) and inserted[-1].is_before(last)
    assert not inserted[-1].is_before(inserted[0])


def test_a_clone_is_equal_and_independent(main):
    clone = main.clone()
    assert structurally_equal(clone, main)
    _, add, subtract, _ = clone.body.block
    add.set_operands(reversed(add.operands))
    assert structurally_equal(clone, main)
    subtract.set_operands(reversed(subtract.operands))
    assert not structurally_equal(clone, main)
    assert len(main.arguments[0].uses) == 1


def test_symbols_are_renamed_on_a_clash(main):
    symbols = SymbolTable(main.parent)
    assert [symbols.insert(main.clone()) for _ in range(2)] == ["main_0", "main_1"]
    meshir.verify(main.parent)


def test_constructors_check_their_arguments(main):
    with pytest.raises(TypeError, match="needs a value for 'rhs'"):
        Subtract(main.arguments[0])
    with pytest.raises(TypeError, match="must set `__slots__"):
        type("Sloppy", (Operation,), {}, abstract=True)


def test_an_error_without_source_text_shows_the_neighbours():
    block = Block([VECTOR, TensorType((4,), I32)])
    emit, (x, n) = Builder(block), block.arguments
    emit.insert(Return([emit(Add.create([emit(Negate(x)), n], [VECTOR]))]))
    with pytest.raises(meshir.Error) as caught:
        meshir.verify(Func.around("f", block))
    before, culprit, after = str(caught.value).splitlines()[1:4]
    assert before.startswith('  %0 = "stablehlo.negate"')
    assert culprit.startswith('> %1 = "stablehlo.add"(%0, %arg1)')
    assert after.startswith('  "func.return"(%1)')


def test_moving_an_op_above_its_operand_is_caught(main):
    negate, add, *_ = main.body.block
    add.move_before(negate)
    with pytest.raises(meshir.Error, match=r"operand 0 \(%a\) is used before it is defined"):
        meshir.verify(main.parent)


def test_a_walk_sees_edits_at_any_depth():
    module = meshir.parse("""
        func.func @main(%x: tensor<4xf32>, %zero: tensor<f32>) {
          %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
            : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
          return
        }""")
    before = module.walk()
    reduce, add = before[2:4]
    copy = add.block.insert(add.clone(), add)
    assert module.walk() == [*before[:3], copy, *before[3:]]
    copy.erase()
    assert module.walk() == before
    body = reduce.regions[0].take()
    assert module.walk() == [*before[:3], before[-1]]
    reduce.regions[0].append(body.block)
    assert module.walk() == before
