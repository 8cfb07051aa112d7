import jax
import jax.numpy as jnp
import numpy as np
import pytest

import meshir
from meshir.runtime import custom_calls
from meshir.runtime.comparison import compare_results

X = np.array([1, 2], np.float32)


@pytest.fixture(autouse=True)
def fresh_registry(monkeypatch):
    monkeypatch.setattr(custom_calls, "_registered", {})


def call(target, attributes=""):
    module = meshir.parse(f"""func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{
      %0 = stablehlo.custom_call @{target}(%x) {{{attributes}}} : (tensor<2xf32>) -> tensor<2xf32>
      return %0 : tensor<2xf32>
    }}""")
    return meshir.evaluate(module, X)[0].tolist()


def test_an_unregistered_target_says_how_to_register():
    meshir.register_custom_call("double", lambda x: 2 * x)
    with pytest.raises(
        meshir.Error, match=r"(?s)did you mean @double.*register_custom_call\('duble'"
    ) as raised:
        call("duble")
    assert raised.value.line == 2


def test_keywords_come_from_the_configuration():
    @meshir.register_custom_call("scale")
    def scale(x, *, by, shift=0):
        return by * x + shift

    assert call("scale", "api_version = 4 : i32, backend_config = {by = 3, unused = 1}") == [3, 6]
    assert call("scale", "mhlo.backend_config = {by = 2, shift = 0.5 : f32}") == [2.5, 4.5]


def test_a_ufunc_will_do_and_overrides_a_built_in():
    assert call("Sharding") == [1, 2]
    meshir.register_custom_call("Sharding", np.negative)
    assert call("Sharding", "mhlo.backend_config = {unused = 1}") == [-1, -2]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:1], "must be a tensor<2xf32>, but is a tensor<1xf32>"),
        (lambda x: x.astype(np.float64), "has dtype float64"),
        (lambda x: (x, x), "must be 1 value, not 2"),
        (lambda x: None, "must be 1 value, not 0"),
        (lambda x: 1 / 0, "@faulty raised ZeroDivisionError"),
        (lambda x: x.fill(0), "read-only"),
    ],
)
def test_a_faulty_function_is_located(function, message):
    meshir.register_custom_call("faulty", function)
    with pytest.raises(meshir.Error, match=message) as raised:
        call("faulty")
    assert raised.value.line == 2


def test_tokens_are_passed_around_the_function():
    seen = []
    meshir.register_custom_call("log", lambda x: seen.append(float(x)))
    module = meshir.parse("""func.func @main(%t: !stablehlo.token, %x: tensor<f32>) -> !stablehlo.token {
      %0 = stablehlo.custom_call @log(%t, %x) {has_side_effect = true} : (!stablehlo.token, tensor<f32>) -> !stablehlo.token
      return %0 : !stablehlo.token
    }""")
    assert len(meshir.evaluate(module, 1.5)) == 1
    assert seen == [1.5]


def test_a_function_can_call_back_into_the_module():
    meshir.register_custom_call(
        "apply", lambda x, *, op, machine: machine.call(op.called_computations[0], [x])
    )
    with pytest.raises(meshir.Error, match="@absent is not a function"):
        call("apply", "called_computations = [@absent]")
    with pytest.raises(meshir.Error, match="nested more than 200 deep at @main"):
        call("apply", "called_computations = [@main]")


def test_mhlo_targets():
    np.testing.assert_allclose(call("mhlo.erf"), [0.8427008, 0.9953223], rtol=1e-6)
    module = meshir.parse("""func.func @main(%x: tensor<4xf32>) -> (tensor<2xf32>, tensor<2xi32>) {
      %0:2 = stablehlo.custom_call @mhlo.topk(%x) {mhlo.attributes = {k = 2 : i64, largest = true}} : (tensor<4xf32>) -> (tensor<2xf32>, tensor<2xi32>)
      return %0#0, %0#1 : tensor<2xf32>, tensor<2xi32>
    }""")
    assert [found.tolist() for found in meshir.evaluate(module, [1, 5, 3, 5])] == [[5, 5], [1, 3]]


def test_shape_assertions_of_exported_programs():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2*b"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: x.reshape(-1, 2).sum(1)))(spec)
    module = meshir.parse(exported.mlir_module())
    assert meshir.evaluate(module, [1, 2, 3, 4])[0].tolist() == [3, 7]
    with pytest.raises(meshir.Error, match="remainder 1"):
        meshir.evaluate(module, [1, 2, 3])


def symmetric(x):
    return x @ x.mT.conj() + jnp.eye(x.shape[-2], dtype=x.dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_linear_algebra_as_jax_lowers_it_for_the_cpu(dtype):
    def decompose(x):
        square = symmetric(x)
        u, s, vt = jnp.linalg.svd(x, full_matrices=False)
        values, vectors = jnp.linalg.eigh(square)
        return (
            jnp.linalg.cholesky(square), jnp.linalg.solve(square, x), *jnp.linalg.qr(x),
            values, abs(vectors), s, u @ vt, jnp.linalg.svdvals(x),
        )  # fmt: skip

    parts = np.random.default_rng(0).normal(size=(2, 2, 3, 4))
    x = (parts[0] + 1j * parts[1] if dtype is np.complex64 else parts[0]).astype(dtype)
    compiled = jax.jit(decompose)
    results = meshir.evaluate(meshir.parse(compiled.lower(x).as_text()), x)
    assert compare_results(results, list(map(np.asarray, compiled(x))), slack=10).problem == ""


@pytest.mark.parametrize("select", [jax.lax.approx_max_k, jax.lax.approx_min_k])
def test_approximate_top_k_is_exact(select):
    x = np.random.default_rng(0).normal(size=(9, 2)).astype(np.float32)
    compiled = jax.jit(lambda x: select(x, 3, reduction_dimension=0))
    results = meshir.evaluate(meshir.parse(compiled.lower(x).as_text()), x)
    assert compare_results(results, list(map(np.asarray, compiled(x)))).problem == ""


@pytest.mark.parametrize("size", [3, 6])
def test_ops_on_symbolic_sizes_run_at_any_size(size):
    jax = pytest.importorskip("jax")

    def function(x):
        bits = jax.random.bits(jax.random.key(1, impl="rbg"), x.shape)
        return jax.lax.cummax(x), jax.lax.top_k(x, x.shape[0] - 1)[0], bits

    shape = jax.export.symbolic_shape("b", constraints=["b >= 2"])
    exported = jax.export.export(jax.jit(function))(jax.ShapeDtypeStruct(shape, np.float32))
    assert exported.mlir_module().count("custom_call @stablehlo.dynamic_") == 3
    x = np.random.default_rng(size).normal(size=size).astype(np.float32)
    results = meshir.evaluate(meshir.parse(exported.mlir_module()), x)
    for result, expected in zip(results, function(x), strict=True):
        np.testing.assert_array_equal(result, expected)


def agrees_with_xla(function, *arrays, shapes=None):
    compiled = jax.jit(function)
    if shapes:
        specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(shapes), x.dtype) for x in arrays]
        text = jax.export.export(compiled)(*specs).mlir_module()
    else:
        text = compiled.lower(*arrays).as_text()
    expected = list(map(np.asarray, jax.tree.leaves(compiled(*arrays))))
    results = meshir.evaluate(meshir.parse(text), *arrays)
    assert compare_results(results, expected, slack=50).problem == ""


LINALG = jax.lax.linalg
FACTORINGS = {
    "eig": lambda x: [abs(part) for part in LINALG.eig(x)],
    "eigenvalues": lambda x: abs(jnp.linalg.eigvals(x)),
    "schur": lambda x: [abs(part) for part in LINALG.schur(x)],
    "hessenberg": LINALG.hessenberg,
    "tridiagonal": lambda x: LINALG.tridiagonal(symmetric(x)),
    "pivoted qr": lambda x: LINALG.qr(x, pivoting=True),
    "svd by qr": lambda x: [abs(part) for part in LINALG.svd(x, algorithm=LINALG.SvdAlgorithm.QR)],
    "ormqr": lambda x: [
        LINALG.ormqr(x, x[:, 0, :3], x, left=left, transpose=not left) for left in (False, True)
    ],
    "tridiagonal solve": lambda x: [
        LINALG.tridiagonal_solve(x[:, 0], x[:, 1], x[:, 2], x, perturb_singular=perturb)
        for perturb in (False, True)
    ],
}


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("function", FACTORINGS.values(), ids=FACTORINGS)
def test_the_rest_of_lapack(function, dtype):
    parts = np.random.default_rng(0).normal(size=(2, 2, 4, 4))
    x = (parts[0] + 1j * parts[1] if dtype is np.complex64 else parts[0]).astype(dtype)
    agrees_with_xla(function, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (jax.lax.lgamma(x), jax.lax.digamma(x)),
        lambda x: jnp.linalg.qr(x),
        lambda x: jax.lax.approx_max_k(x, x.shape[0]),
    ],
)
@pytest.mark.parametrize("shapes", [None, "a, a + 1"])
def test_targets_run_on_fixed_and_symbolic_sizes(function, shapes):
    x = np.random.default_rng(0).uniform(1, 3, (3, 4)).astype(np.float32)
    agrees_with_xla(function, x, shapes=shapes)


def test_a_sparse_matrix_times_a_dense_one():
    from jax.experimental.sparse import BCSR

    def multiply(values, columns, starts, dense):
        matrix = BCSR((values, columns, starts), shape=(3, 2))
        return matrix @ dense, matrix @ dense[:, 0]

    rows = np.float32([1, 2, 3]), np.int32([0, 1, 1]), np.int32([0, 2, 2, 3])
    agrees_with_xla(multiply, *rows, np.float32([[1, 2, 3], [4, 5, 6]]))


def test_a_target_that_stands_for_an_op_has_its_derivative():
    module = meshir.parse("""func.func @main(%x: tensor<f32>) -> tensor<f32> {
      %0 = stablehlo.custom_call @cpu_lgamma_ffi(%x) : (tensor<f32>) -> tensor<f32>
      return %0 : tensor<f32>
    }""")
    gradient = meshir.grad(lambda x: module(x))(np.float32(1))
    np.testing.assert_allclose(gradient, -np.euler_gamma, rtol=1e-6)


def test_buffers_hold_tensors_and_are_never_merged():
    meshir.register_custom_call("increment", lambda x: x + 1)
    buffer = "memref<2xf32, 1>"
    module = meshir.parse(f"""func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {{
      %0 = stablehlo.custom_call @Pin(%x) : (tensor<2xf32>) -> {buffer}
      %1 = stablehlo.custom_call @Pin(%x) : (tensor<2xf32>) -> {buffer}
      %2 = stablehlo.custom_call @increment(%0) {{output_operand_aliases = [
        #stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0, operand_tuple_indices = []>
      ]}} : ({buffer}) -> {buffer}
      %3 = stablehlo.custom_call @CreateBuffer() : () -> {buffer}
      %4 = stablehlo.custom_call @Unpin(%1) : ({buffer}) -> tensor<2xf32>
      %5 = stablehlo.custom_call @Unpin(%2) : ({buffer}) -> tensor<2xf32>
      return %4, %5 : tensor<2xf32>, tensor<2xf32>
    }}""")
    meshir.run_passes(module, "optimize")
    assert str(module).count("@Pin") == 2
    assert [x.tolist() for x in meshir.evaluate(module, [1, 2])] == [[1, 2], [2, 3]]
