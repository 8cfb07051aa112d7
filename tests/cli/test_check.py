"""`meshir check` and `meshir.check`: exit statuses, silencing, JSON, and inputs at the limits."""

import json

import pytest

import meshir
from support import ROOT, command

T = "tensor<4xf32>"
WARNED = """sdy.mesh @m = <["x"=3]>
func.func @main(%a: tensor<4xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}]>}) {
  return
}"""

COSTLY = """sdy.mesh @m = <["x"=4]>
func.func @main(%a: tensor<1024x1024xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}, {}]>})
    -> (tensor<1024x1024xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}, {}]>}) {
  %b = sdy.sharding_constraint %a <@m, [{}, {}]> : tensor<1024x1024xf32>
  %c = stablehlo.dot_general %b, %b, batching_dims = [0, 1] x [0, 1], contracting_dims = [] x [] : (tensor<1024x1024xf32>, tensor<1024x1024xf32>) -> tensor<1024x1024xf32>
  return %c : tensor<1024x1024xf32>
}"""


def manual(body, functions="", devices=2):
    """`%a` varies, and `%r` is declared replicated."""
    whole = f"tensor<{4 * devices}xf32>"
    return f"""sdy.mesh @m = <["x"={devices}]>
    func.func @main(%g: {whole}, %go: tensor<i1>) -> {T} {{
      %out = sdy.manual_computation(%g, %go) in_shardings=[<@m, [{{"x"}}]>, <@m, []>] out_shardings=[<@m, [{{}}]>] manual_axes={{"x"}} (%a: {T}, %on: tensor<i1>) {{
        {body}
        sdy.return %r : {T}
      }} : ({whole}, tensor<i1>) -> {T}
      return %out : {T}
    }}
    {functions}"""


WRONG = manual(f"%r = stablehlo.abs %a : {T}").replace(f"%r : {T}", f'%r : {T} loc("net.py":9:2)')


def names(text, **options):
    return [finding.name for finding in meshir.check(meshir.parse(text), **options)]


@pytest.fixture
def checked(tmp_path):
    def run(text, *flags):
        (path := tmp_path / "in.mlir").write_text(text)
        return command("check", path, *flags)

    return run


@pytest.mark.parametrize("path", sorted((ROOT / "samples").glob("*.mlir")), ids=lambda p: p.stem)
def test_the_samples_have_no_errors(path):
    assert command("check", path).status == 0


@pytest.mark.parametrize(
    ("text", "flags", "status", "shown"),
    [
        (WARNED, [], 0, "in.mlir:2:17: warning: export drops"),
        (WARNED, ["--werror"], 1, "[dropped-annotation]"),
        (WRONG, [], 1, "net.py:9: error: %r varies"),
        (WRONG, ["--ignore", "not-replicatd"], 2, "did you mean 'not-replicated'?"),
        (WRONG, ["--ignore", "invalid"], 2, "cannot be ignored"),
        (WRONG, ["--large", "big"], 2, "'big' is no size"),
        ("func.func @main( {", [], 1, "[invalid]"),
    ],
)
def test_statuses_and_messages(checked, text, flags, status, shown):
    outcome = checked(text, *flags)
    assert (outcome.status, outcome.stdout) == (status, "")
    assert shown in outcome.stderr


def test_findings_are_silenced_by_name(checked):
    assert checked(WRONG, "--ignore", "missing-rule,not-replicated") == (0, "", "")
    assert (
        checked(WARNED, "--werror", "--ignore=dropped-annotation", "--ignore=unchecked").status == 0
    )
    assert names(WARNED, ignore="missing-rule") == ["dropped-annotation"]
    assert (
        names(WARNED.replace(") {", ') attributes {meshir.ignore = "dropped-annotation"} {')) == []
    )


def test_json(checked):
    status, stdout, stderr = checked(WRONG, "--json")
    document = json.loads(stdout)
    (finding,) = document["findings"]
    assert (status, stderr, document["version"]) == (1, "", 1)
    assert (finding["name"], finding["severity"]) == ("not-replicated", "error")
    assert finding["location"]["line"] == 5
    assert finding["origin"] == {"file": "net.py", "line": 9, "column": 2}
    assert finding["notes"][0]["location"]["line"] == 3
    assert json.loads(checked("nonsense", "--json").stdout)["findings"][0]["name"] == "invalid"


@pytest.mark.parametrize(
    ("size", "is_large"),
    [("4194304", True), ("4194305B", False), ("4.1MB", True), ("4.1MiB", False)],
)
def test_sizes(checked, size, is_large):
    assert ("large-gather" in checked(COSTLY, "--large", size).stderr) == is_large


@pytest.mark.parametrize("result", ["tensor<6x2xf32>", "tensor<2x6x6xf32>"])
def test_the_proposed_rule_mends_the_program(result):
    text = f"""sdy.mesh @m = <["x"=3]>
    func.func @main(%a: tensor<6x2xf32> {{sdy.sharding = #sdy.sharding<@m, [{{"x"}}, {{}}]>}}) -> {result} {{
      %b = stablehlo.custom_call @kernel(%a) RULE : (tensor<6x2xf32>) -> {result}
      return %b : {result}
    }}"""
    (finding,) = meshir.check(meshir.parse(text.replace("RULE", "")))
    advice = finding.notes[0].message
    mended = meshir.parse(text.replace("RULE", advice[advice.index("{") :]))
    assert meshir.check(mended) == []
    assert meshir.explain(mended, "b")[0].sharding.splitting_axes


def test_a_module_that_was_broken_after_parsing():
    module = meshir.parse(WARNED)
    module.body.block.first.erase()
    assert [finding.name for finding in meshir.check(module)] == ["invalid"]


def test_what_cannot_be_checked_is_said():
    assert names("") == ["unchecked"]
    assert names(manual(f"%r = stablehlo.abs %a : {T}", devices=1 << 17)) == ["unchecked"]
    dynamic = WARNED.replace("4xf32", "?xf32").replace(
        "return", "%b = stablehlo.abs %a : tensor<?xf32>\nreturn"
    )
    assert names(dynamic) == ["unchecked"]


def test_the_blame_leaves_a_callee_by_the_call_it_came_in():
    body = f"""%id = stablehlo.partition_id : tensor<ui32>
        %float = stablehlo.convert %id : (tensor<ui32>) -> tensor<f32>
        %ids = stablehlo.broadcast_in_dim %float, dims = [] : (tensor<f32>) -> {T}
        %mixed = stablehlo.add %a, %a : {T}
        %unused = func.call @f(%mixed) : ({T}) -> {T}
        %w = stablehlo.custom_call @opaque(%ids) : ({T}) -> {T}
        %r = func.call @f(%w) : ({T}) -> {T}"""
    callee = f"func.func private @f(%v: {T}) -> {T} {{ return %v : {T} }}"
    (finding,) = meshir.check(meshir.parse(manual(body, callee)))
    assert finding.notes[0].message.startswith("stablehlo.partition_id makes %id differ")


def test_the_members_of_a_tuple_are_followed_apart():
    body = f"""%zero = stablehlo.constant dense<0.0> : {T}
        %t = stablehlo.tuple %a, %zero : tuple<{T}, {T}>
        %r = stablehlo.get_tuple_element %t[N] : (tuple<{T}, {T}>) -> {T}"""
    found = ["not-replicated" in names(manual(body.replace("[N]", f"[{n}]"))) for n in (0, 1)]
    assert found == [True, False]


def test_recursion_ends():
    callee = f"func.func private @f(%v: {T}) -> {T} {{ %w = call @f(%v) : ({T}) -> {T}\n return %w : {T} }}"
    assert "invalid" in names(manual(f"%r = func.call @f(%a) : ({T}) -> {T}", callee))


def test_deeply_nested_loops_take_no_exponential_time():
    depth = 30
    body = f"%r{depth} = stablehlo.add %c{depth - 1}, %a : {T}"
    for level in reversed(range(depth)):
        body = f"""%z{level} = stablehlo.constant dense<0.0> : {T}
            %r{level} = stablehlo.while(%c{level} = %z{level}) : {T} cond {{ stablehlo.return %on : tensor<i1> }}
            do {{ {body}\n stablehlo.return %r{level + 1} : {T} }}"""
    assert names(manual(f"{body}\n%r = stablehlo.abs %r0 : {T}")) == ["not-replicated"]


def test_fix_writes_the_program_with_or_without_findings(checked, tmp_path):
    out = tmp_path / "out.mlir"
    assert checked(COSTLY, "--fix", out).status == 0
    mended = out.read_text()
    assert '%a <@m, [{"x"}, {}]>' in mended and "loc(" not in mended
    assert checked(mended, "--fix", "-") == (0, mended, "")


def test_fix_leaves_out_what_is_ignored(checked):
    unchanged = checked(COSTLY, "--ignore", "large-gather", "--fix", "-").stdout
    assert unchanged.strip() == str(meshir.parse(COSTLY)).strip()
    marked = COSTLY.replace("[{}, {}]>", '[{}, {}]> {meshir.ignore = "large-gather"}')
    assert (names(COSTLY), names(marked)) == (["large-gather"], [])


def test_fix_writes_nothing_that_would_be_wrong(checked, tmp_path):
    assert checked("nonsense", "--fix", out := tmp_path / "out.mlir").status == 1
    assert not out.exists()
    assert checked(COSTLY, "--fix", tmp_path / "in.mlir").status == 2
    assert checked(COSTLY, "--fix", "-", "--json").status == 2


def test_no_fix_breaks_a_written_collective():
    gathered = 'sdy.all_gather [{"x"}, {}] %a out_sharding=<@m, [{}, {}]>'
    text = COSTLY.replace("sdy.sharding_constraint %a <@m, [{}, {}]>", gathered)
    meshir.parse(str(meshir.check(meshir.parse(text)).fixed()))
