"""The features on their own, without the protocol."""

import random
import re
from itertools import pairwise

import pytest
import random_programs
import sharded_programs
from editing import PROGRAM, document, offset
from short_programs import without_types

import meshir
from meshir.advice.check.fixes import Fix
from meshir.advice.search.edits import After, Argument, Before, Constraint, Edit, Result
from meshir.editor.analysis import analyse
from meshir.editor.completion import completions
from meshir.editor.hovers import about_op, fenced, hover, inlay_hints
from meshir.editor.mending import changes_for
from meshir.editor.names import changed, mentions, name_at, renamed
from meshir.editor.outline import outline, python_line_at
from meshir.editor.problems import problem_of
from meshir.editor.tokens import Span
from meshir.editor.writing_out import written_out
from meshir.ir.attributes import SymbolRef
from meshir.ir.dialect import BUNDLED_DIALECTS, find_dialect
from meshir.ir.locations import Source
from meshir.ir.sharding import AxisRef, TensorSharding
from meshir.parser import parse_source
from support import ROOT

SAMPLES = {path.stem: path.read_text() for path in sorted((ROOT / "samples").glob("*.mlir"))}
BROKEN = {
    "nothing": PROGRAM,
    "a statement": PROGRAM.replace("%direct = stablehlo.dot_general", "%direct = stablehlo.dot?"),
    "a signature": PROGRAM.replace("%w: tensor<32x8xf32>)", "%w: tensor<32x8xf33>)"),
    "a heading": PROGRAM.replace("out_shardings=", "out_shardings"),
    "the last brace": PROGRAM.rstrip()[:-1],
}


def lines_of(text, marked):
    file = document(text)
    found = mentions(file, name_at(file, offset(text, marked)))
    return [text.count("\n", 0, token.start) + 1 for token in found]


@pytest.mark.parametrize("broken", BROKEN)
@pytest.mark.parametrize(
    ("marked", "lines"),
    [
        ("@main(%|x", [5, 7, 15]),
        ("add %1, %x|", [20, 21, 23]),
        ("%|1 = ", [22, 23]),
        ("return %|sum", [11, 13]),
        ("dot_general %a, |%b", [9, 10]),
        ("call @bo|th", [16, 20]),
        ("sdy.mesh @|mesh", [2, 5, 8, 8, 9]),
        ('over {"mo|del"}', [2, 5, 8, 8, 9, 12]),
        ('<@other, [{"mo|del"', [3, 27]),
    ],
)
def test_references(broken, marked, lines):
    assert bool(document(BROKEN[broken]).parsed.faults) == (broken != "nothing")
    assert lines_of(BROKEN[broken], marked) == lines


@pytest.mark.parametrize("marked", ["😀 %|x", '"😀 mo|del"', "stablehlo.a|dd %x"])
def test_comments_and_strings_hold_no_names(marked):
    assert name_at(document(), offset(PROGRAM, marked)) is None


def test_each_module_has_its_own_symbols():
    module = "module {\nfunc.func private @f()\nfunc.func @g() {\ncall @f()\nstablehlo.custom_call @f() : () -> ()\nreturn\n}\n}\n"
    assert lines_of(module * 2, "call @|f") == [2, 4]


def test_an_axis_is_found_in_an_alias_and_in_the_groups_of_a_collective():
    text = """#rows = #sdy.sharding<@m, [{"x":(1)2}]>
    module { sdy.mesh @m = <["x"=4]>
      func.func @f(%a: tensor<8xf32> {sdy.sharding = #rows, acme.names = {"x" = 1}}) {
        %b = sdy.all_gather [{"x":(1)2}] %a out_sharding=<@m, [{}]>
        %c = "stablehlo.collective_broadcast"(%b) <{replica_groups = #stablehlo.replica_group_mesh_axes<
            mesh = @m, axes = [#stablehlo.axis_ref<name = "x">]>}>
        %d = sdy.reshard %b <mesh<["x"=4]>, [{"x"}]>
        return
    } }"""
    assert not document(text).parsed.faults
    assert lines_of(text, '"|x"=4') == [1, 2, 4, 6]
    assert lines_of(text, "= #ro|ws") == [1, 3]


@pytest.mark.parametrize("seed", range(5))
def test_every_use_leads_to_the_value_that_the_op_has(seed):
    file = document(str(meshir.parse(sharded_programs.random_program(seed))))
    for op in file.parsed.module.walk():
        if op.operands and not op.regions and op.location is not op.parent.location:
            start, end = (statement := file.statement_of(op)).start, statement.end
            uses = re.compile(r"%[\w#]+").finditer(file.text, op.location.offset, end)
            names = (name_at(file, use.start()) for use in uses)
            reached = [file.parsed.definitions[name.defined.start].values for name in names]
            assert statement.op is op and start <= op.location.offset
            assert all(
                any(v.location is x.location for x in xs)
                for v, xs in zip(op.operands, reached, strict=True)
            )


@pytest.mark.parametrize(
    ("marked", "new", "old", "spelt", "count"),
    [
        ("@main(%|x", "input", "%x", "%input", 3),
        ("call @|both", "@sum of two", "@both", '@"sum of two"', 2),
        ('over {"|model"}', "tensor", '"model"', '"tensor"', 6),
    ],
)
def test_rename(marked, new, old, spelt, count):
    file = document()
    text = changed(PROGRAM, renamed(file, name_at(file, offset(PROGRAM, marked)), new))
    assert text.count(spelt) == count and text.replace(spelt, old) == PROGRAM
    meshir.parse(text)


@pytest.mark.parametrize(
    ("marked", "new"), [("@main(%|x", "w"), ("@main(%|x", "a b"), ('"|data"=', "model")]
)
def test_rename_refuses_a_name_that_is_taken_or_is_none(marked, new):
    with pytest.raises(meshir.Error):
        renamed(file := document(), name_at(file, offset(PROGRAM, marked)), new)


@pytest.mark.parametrize(
    ("right", "wrong", "underlined"),
    [
        ("stablehlo.add %0", "stablehlo.ad %0", "stablehlo.ad"),
        ("stablehlo.add %0", "add %0", "add"),
        ("all_reduce %part", "all_reduce %prat", "%prat"),
        ('over {"model"}', 'over {"modle"}', '"modle"'),
        ('<@other, [{"model"', '<@other, [{"modle"', '"modle"'),
        ("<@other", "<@ohter", "@ohter"),
        ("call @both", "call @boht", "boht"),
        ("tensor<8xf32>", "tensor<8xfloat32>", "float32"),
        ("contracting_dims = [1] x [0]  //", "contracting_dim = [1] x [0]  //", "contracting_dim"),
        ("applies stablehlo.add", "applies stablehlo.addd", "stablehlo.addd"),
        ("[1] x [0]  //", "[1] \u00d7 [0]  //", "\u00d7"),
    ],
)
def test_the_token_is_underlined_and_the_suggestion_mends_it(right, wrong, underlined):
    file = document(PROGRAM.replace(right, wrong))
    problem = problem_of(file, file.parsed.faults[0])
    assert file.text[slice(*problem.span)] == underlined
    assert changed(file.text, problem.fixes[0].changes) == PROGRAM


def said(text, marked):
    results = list(analyse(document(text)))
    return hover(document(text), offset(text, marked), results[0], next(iter(results[2:]), None))[1]


def test_hover_on_a_value():
    text = said(PROGRAM, "%|direct = ")
    for part in (
        "%direct: tensor<16x8xf32>",
        'sharding <@mesh, [{"data"}, {}]>',
        "each device holds tensor<8x8xf32>, 256 B",
        'dimension 0 (size 16): split by "data"',
        'causes all_reduce over {"model"}',
    ):
        assert part in text


@pytest.mark.parametrize("broken", ["a heading", "the last brace"])
def test_shardings_come_from_the_rest_of_a_file_with_errors(broken):
    text = said(BROKEN[broken], "%|direct = ")
    assert 'split by "data"' in text and "The file has errors" in text


def test_hover_on_an_op():
    text = hover(document(), offset(PROGRAM, "all_re|duce"), None, None)[1]
    assert "applies stablehlo.add over" in text and "Combines the operands of a group" in text
    text = hover(document(), offset(PROGRAM, "dot_ge|neral"), None, None)[1]
    assert "%lhs, %rhs, batching_dims = [0] x [0], contracting_dims" in text


def test_every_op_says_what_it_does_and_how_it_is_written():
    for cls in (cls for name in BUNDLED_DIALECTS for cls in find_dialect(name).ops.values()):
        usage, _, description = about_op(cls).rpartition("```")
        assert cls.name in usage and description.strip(), cls.name


def test_text_cannot_leave_its_block():
    assert fenced("a ``` b") == "````text\na ``` b\n````"


def test_inlay_hints_show_only_what_the_text_leaves_out():
    file, facts = document(), next(analyse(document()))
    hints = inlay_hints(file, Span(0, len(PROGRAM)), facts)
    shown = {re.search(r"%\w+$", PROGRAM[:at])[0]: label for at, label in reversed(list(hints))}
    assert shown["%a"] == shown["%sum"] == ": tensor<8x8xf32>"
    assert shown["%direct"] == ': tensor<16x8xf32> [{"data"}, {}]'
    assert shown["%w"] == ' [{"model"}, {}]'
    assert shown["%1"] == ' [{"data"}, {}]'


def assert_written_out(text):
    standard = changed(text, written_out(document(text)))
    module = parse_source(Source(standard, "out.mlir"), strict=True)
    assert re.findall("//.*", standard) == re.findall("//.*", text)

    def unnamed(module):
        for op in module.walk():
            for value in (*op.results, *(a for r in op.regions for a in r.arguments)):
                value.name = None
        return str(module)

    assert unnamed(module) == unnamed(meshir.parse(text))
    return standard


@pytest.mark.parametrize(
    "text",
    [PROGRAM, PROGRAM.replace("\n", "\r\n"), *SAMPLES.values()],
    ids=["lf", "crlf", *SAMPLES],
)
def test_writing_out_keeps_the_meaning_and_the_comments(text):
    from support import jaxlib_text

    assert jaxlib_text(assert_written_out(text)).strip()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("programs", [random_programs, sharded_programs], ids=["plain", "sharded"])
def test_writing_out_gives_back_the_types_that_were_dropped(programs, seed):
    module = meshir.parse(programs.random_program(seed))
    assert assert_written_out(without_types(module)) == str(module)


def test_writing_out_nested_loops_and_an_index_among_free_axes():
    assert_written_out("""sdy.mesh @m = <["x"=2, "y"=2]>
    func.func @main(%v: tensor<i32>) {
      %r = sdy.manual_computation(%v) in_shardings=[<@m, []>] out_shardings=[<@m, []>] manual_axes={"y"} (%a) {
        %p:2 = stablehlo.while(%s = %a,  // first
                               %t = %a) for %i in range(3) {  // outer
          %q = stablehlo.while(%u = %s) for %j in range(2) {
            %me = stablehlo.partition_id over {"y"} loc("here")
            return %me  // last
          }
          return %q, %i : tensor<i32>, tensor<i32>
        }
        return %p#1
      }
      return
    }""")


@pytest.mark.parametrize(
    ("old", "typed", "expected"),
    [
        ("return %sum", "%new = stablehlo.add %|", ["%sum", "%part", "%b", "%a"]),
        ("%z = call @both(%y, %direct)", "%z = stablehlo.add %y, %d|", ["%direct"]),
        ("call @both(%y, %direct)", "call @|", ["@main", "@both", "@apart"]),
        ("return %z", "%c = sdy.reshard %z <@|", ["@mesh", "@other"]),
        ("return %z", '%c = sdy.reshard %z <@other, [{"|', ['"model"']),
        ('over {"model"}', 'over {"data", "m|"}', ['"data"', '"model"']),
        ("// per device", "// %|", []),
    ],
)
def test_completion(old, typed, expected):
    text = PROGRAM.replace(old, typed)
    _, choices = completions(document(text.replace("|", "")), text.index("|"))
    assert [choice.text for choice in choices] == expected


def test_completion_of_ops():
    text = PROGRAM.replace("call @both(%y, %direct)", "stablehlo.ta")
    span, choices = completions(document(text), offset(text, "stablehlo.ta|"))
    assert text[slice(*span)] == "stablehlo.ta"
    assert "stablehlo.tanh" in [choice.text for choice in choices]


@pytest.mark.parametrize("broken", BROKEN)
def test_outline(broken):
    found = outline(document(BROKEN[broken]))
    assert [
        (entry.name.text, [inner.name.text for inner in entry.children]) for entry in found
    ] == [
        ("@mesh", ['"data"', '"model"']),
        ("@other", ['"model"']),
        ("@main", ["%y"]),
        ("@both", []),
        ("@apart", []),
    ]


@pytest.mark.parametrize(
    "marked", ["lo|c(#here)", "loc(#he|re)", "#he|re =", '"mod|el.py"', 'loc("model.py":7|:2)']
)
def test_from_a_location_to_its_python(tmp_path, marked):
    (tmp_path / "model.py").write_text("\n" * 9)
    text = """func.func @f(%x: tensor<f32>) {
      %a = stablehlo.tanh %x : tensor<f32> loc(#here)
      %b = stablehlo.tanh %a : tensor<f32> loc("model.py":7:2)
      return
    }\n#here = loc("tanh"("model.py":7:4))"""
    found = python_line_at(type(document())(text, str(tmp_path / "a.mlir")), offset(text, marked))
    assert (found.filename, found.line) == (str(tmp_path / "model.py"), 7)


CONSTRAINED = """sdy.mesh @m = <["x"=2]>
func.func @main(%a: tensor<8xf32> {acme.tag, sdy.sharding = #sdy.sharding<@m, [{}]>} loc("a"),
                %b: tensor<8xf32>) -> tensor<8xf32> {
  %c = sdy.sharding_constraint %a <@m, [{?}]>
  %d = stablehlo.add %c, %c  // twice
  %e = stablehlo.add %d, %b : tensor<8xf32> loc("e")
  %f = stablehlo.add %e, %d : tensor<8xf32>
  return %f
}"""


@pytest.mark.parametrize("seed", range(40))
def test_a_fix_in_the_text_is_the_fix_in_the_module(seed):
    file, rng = document(CONSTRAINED), random.Random(seed)
    _, _, _, c, d, e, f, end = file.parsed.module.walk()
    split = TensorSharding.closed(SymbolRef("m"), [[AxisRef("x")]])
    slots = {Argument(0): rng.choice([split, None]), Constraint(c): rng.choice([split, None])}
    new = [Argument(1), Result(0), After(d), After(e), Before(d, 1), Before(f, 1), Before(end, 0)]
    chosen = rng.sample([*slots.items(), *((slot, split) for slot in new)], 3)
    edit = Edit(dict(chosen), rng.choice([{}, {1: 0}]))
    text = changed(CONSTRAINED, changes_for(file, Fix((), "main", edit)))
    expected = edit.applied(file.parsed.module, "main")

    def shape(module):
        order = {op: index for index, op in enumerate(module.walk())}
        return [
            (op.name, op.attributes, [(order.get(v.op), v.index) for v in op.operands])
            for op in order
        ]

    assert shape(meshir.parse(text)) == shape(expected) and "// twice" in text


@pytest.mark.parametrize("seed", range(60))
def test_no_feature_fails_on_damaged_text(seed):
    rng = random.Random(seed)
    text = rng.choice([PROGRAM, SAMPLES["loop"], SAMPLES["nested_manual"], CONSTRAINED])
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(text))
        text = (
            text[:at]
            + rng.choice(["", *'{}<>()%@"#\n,:😀'])
            + text[at + rng.choice([0, 1, 5, 60]) :]
        )
    file, facts = document(text), next(analyse(document(text)))
    for fault in file.parsed.faults:
        start, end = problem_of(file, fault).span
        assert 0 <= start <= end <= len(text)
    outline(file), list(inlay_hints(file, Span(0, len(text)), facts))
    edits = sorted(change[:2] for change in written_out(file))
    assert all(a[1] <= b[0] for a, b in pairwise(edits))
    for at in (*rng.sample(range(len(text)), 60), 0, len(text)):
        hover(file, at, facts, None), completions(file, at), python_line_at(file, at)
        if name := name_at(file, at):
            assert name.here in mentions(file, name)
