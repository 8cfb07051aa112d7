import contextlib
import itertools

import pytest

import meshir
from meshir.dialects.builtin import Module
from meshir.dialects.func import Func, functions
from meshir.ir.attributes import StringAttr
from meshir.ir.effects import DOES_IO, PURE, UNKNOWN_EFFECTS
from meshir.ir.symbols import SymbolTable
from meshir.ir.versions import shardy_version
from meshir.passes.analysis import Analyses, Analysis
from meshir.passes.base import PASS_CLASSES, Pass, Pipeline, option, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.effect_analysis import EffectAnalysis
from meshir.passes.manager import PassManager
from meshir.passes.pipeline_text import parse_pipeline
from meshir.passes.registry import all_passes
from support import ROOT, transformed

PROGRAM = "func.func @f() { return }\nfunc.func private @declared()\nfunc.func @g() { return }"


class Tunable(Pass[Func]):
    flag: bool = option(default=False, help="")
    max_count: int = option(default=1, help="")
    mode: str = option(default="fast", choices=("fast", "exact"), help="")
    names: tuple[str, ...] = option(default=(), help="")

    def run(self, root, rewriter):
        self.statistics[root.sym_name] += 1


@pytest.fixture(autouse=True)
def tunable(monkeypatch):
    monkeypatch.setitem(PASS_CLASSES, "tunable", Tunable)


def test_options_are_typed():
    first, second = parse_pipeline(
        "builtin.module(func.func(tunable{flag max-count=3 names=a,b mode='exact'}), tunable)"
    )
    assert (first.flag, first.max_count, first.names, first.mode) == (True, 3, ("a", "b"), "exact")
    assert (second.flag, second.max_count) == (False, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tunabel", "did you mean 'tunable'"),
        ("tunable{max-cuont=1}", "did you mean 'max-count'"),
        ("tunable{max-count=many}", "expected a whole number"),
        ("tunable{flag=maybe}", "expected true or false"),
        ("tunable{mode=exakt}", "did you mean 'exact'"),
        ("tunable{flag", "missing '}'"),
        ("tunable(flag)", "options go in braces"),
    ],
)
def test_a_faulty_pipeline_says_why(text, message):
    with pytest.raises(meshir.Error, match=message):
        meshir.run_passes(meshir.parse(PROGRAM), text)


def test_a_function_pass_runs_on_each_function_with_a_body():
    counting = Tunable()
    meshir.run_passes(meshir.parse(PROGRAM), counting)
    assert counting.statistics == {"f": 1, "g": 1}


def test_analyses_are_cached_until_they_or_their_inputs_are_dropped():
    built = []

    class Census(Analysis):
        depends_on = (SymbolTable,)

        def __init__(self, module, symbols):
            built.append(len(symbols.symbols))

    def reader(*kept):
        class Reader(Pass[Module], preserves=kept):
            census: Census = requires(Census)

            def run(self, root, rewriter):
                assert self.census is self.census
                root.set_attribute("test.passes", StringAttr(str(id(self))))

        return Reader()

    meshir.run_passes(
        meshir.parse(PROGRAM), [reader(SymbolTable, Census), reader(Census), reader()]
    )
    assert built == [3, 3]


class Vandal(Pass[Func]):
    def run(self, root, rewriter):
        rewriter.erase(root.body.block.terminator)


class Gang(Pipeline):
    def passes(self):
        return [Tunable(), Vandal()]


@pytest.mark.parametrize(("verify_each", "guilty"), [(False, "Gang"), (True, "Vandal")])
def test_the_pass_that_breaks_the_module_is_named(verify_each, guilty):
    with pytest.raises(meshir.Error, match=f"valid before the pass '{guilty}'"):
        PassManager(verify_each=verify_each).run(meshir.parse(PROGRAM), [Tunable(), Gang()])


def test_a_module_that_was_broken_before_blames_no_pass():
    module = meshir.parse(PROGRAM)
    functions(module)[0].body.block.terminator.erase()
    with pytest.raises(meshir.Error) as caught:
        meshir.run_passes(module, "tunable")
    assert "pass" not in str(caught.value)


def calling(**callees):
    return meshir.parse(
        "".join(
            f"func.func @{name}() {{\n{''.join(f'call @{c}() : () -> ()' + chr(10) for c in called)}return\n}}\n"
            for name, called in callees.items()
        )
    )


def test_the_call_graph_finds_exactly_the_recursive_functions():
    graph = Analyses(calling(a="bd", b="c", c="bd", d="", e="ea")).get(CallGraph)
    assert sorted(f.sym_name for f in graph.recursive) == ["b", "c", "e"]
    order = [f.sym_name for f in graph.bottom_up]
    assert order.index("d") < order.index("b") < order.index("a") < order.index("e")


def test_exponential_call_graphs_are_refused():
    module = calling(**{f"f{i}": [f"f{i + 1}"] * 2 for i in range(40)}, f40=[])
    with pytest.raises(meshir.Error, match="expand beyond the limit"):
        Analyses(module).get(CallGraph).check_expansion()


def test_effects_surface_through_calls():
    module = meshir.parse("""
      func.func private @declared()
      func.func @quiet() { return }
      func.func @loud(%t: !stablehlo.token) {
        %u = "stablehlo.outfeed"(%t) : (!stablehlo.token) -> !stablehlo.token
        return
      }
      func.func @main(%t: !stablehlo.token) {
        call @quiet() : () -> ()
        call @loud(%t) : (!stablehlo.token) -> ()
        call @declared() : () -> ()
        return
      }""")
    effects = Analyses(module).get(EffectAnalysis)
    assert [effects.of(op) for op in functions(module)[-1].body.block][:3] == [
        PURE,
        DOES_IO,
        UNKNOWN_EFFECTS,
    ]


@pytest.mark.parametrize("version", ["0.10", "0.12"])
def test_the_version_of_shardy_reaches_the_passes(version):
    seen = []

    class Note(Pass[Module]):
        def run(self, root, rewriter):
            seen.append(shardy_version())

    meshir.run_passes(Module.empty(), Note(), shardy_version=version)
    assert seen == [version]


class Rename(Pass[Func]):
    to: str = option(default="f", help="")
    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root, rewriter):
        self.seen = self.symbols
        root.update(sym_name=self.to)


def test_analyses_outlast_a_pass_that_changes_nothing():
    passes = [Rename(), Rename(to="g"), Rename(to="g")]
    meshir.run_passes(meshir.parse("func.func @f() { return }"), passes)
    assert [found.has_changed for found in passes] == [False, True, False]
    assert passes[0].seen is passes[1].seen is not passes[2].seen


@pytest.mark.parametrize("sample", ["loop", "groups", "nested_manual", "constraints"])
def test_no_edit_of_any_pass_goes_unnoticed(sample):
    start = meshir.parse((ROOT / f"samples/{sample}.mlir").read_text("utf-8"))
    propagated = transformed(str(start), "sdy-propagation-pipeline")
    changing = 0
    for cls, before in itertools.product(all_passes(), (start, propagated)):
        module, current = before.clone(), cls()
        with contextlib.suppress(meshir.Error), meshir.collect_diagnostics():
            meshir.run_passes(module, current)
            assert current.has_changed or str(module) == str(before), cls.name
            changing += current.has_changed
    assert 0 < changing < len(all_passes())


def test_each_module_of_a_file_is_a_program_of_its_own():
    inner = "module { func.func private @unused() { return } }"
    module = transformed(f"{inner}\n{inner}", "symbol-dce")
    assert [op.name for op in module.walk()] == ["builtin.module"] * 3
