import pytest

from meshir.ir.axes import after_prefix, clip, clip_all, common_prefix, is_prefix
from meshir.ir.sharding import AxisRef, DimSharding, Mesh, TensorSharding
from meshir.passes.sharding.projection import dimension_axes, project

MESH = Mesh((("x", 2), ("y", 2), ("z", 4), ("w", 6)))
X, Y, Z = AxisRef("x"), AxisRef("y"), AxisRef("z")
Z_MAJOR, Z_MINOR = AxisRef("z", (1, 2)), AxisRef("z", (2, 2))


def test_a_prefix_may_end_in_a_leading_piece():
    assert is_prefix((X, Z_MAJOR), (X, Z, Y))
    assert not is_prefix((Z_MAJOR, X), (Z, X))
    assert not is_prefix((Z_MINOR,), (Z,))
    assert common_prefix((X, Z, Y), (X, Z_MAJOR, Y)) == (X, Z_MAJOR)
    assert after_prefix((X, Z, Y), (X, Z_MAJOR), MESH) == (Z_MINOR, Y)


def test_clipping_keeps_what_lies_before_the_overlap():
    assert clip(Z, [Z_MINOR]) is Z_MAJOR
    assert clip(Z, [Z_MAJOR]) is None
    assert clip(Z_MINOR, [X, Z_MAJOR]) is Z_MINOR
    assert clip_all((X, Z, Y), (Z_MINOR,)) == (X, Z_MAJOR)


def test_pieces_of_different_factorisations_exclude_each_other():
    assert clip(AxisRef("w", (1, 2)), [AxisRef("w", (3, 2))]) is None


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ((2, 4), [((Z_MAJOR,), ()), ((Z_MINOR, X), ())]),
        ((6, 4), [((Z_MAJOR,), (Z_MINOR, X)), ((), ())]),
        ((8, 4), [((Z, X), ()), ((), ())]),
    ],
)
def test_a_dimension_is_dealt_out_to_its_factors_and_put_together_again(sizes, expected):
    sharding = TensorSharding(MESH, (DimSharding((Z, X)),))
    factors = project(sharding, ((0, 1),), sizes, MESH)
    assert [(part.axes, part.overflow) for part in factors.values()] == expected
    assert dimension_axes(factors, ((0, 1),), sizes, MESH) == [(Z, X)]
