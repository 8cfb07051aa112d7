"""The page of `meshir report --html`, used in a real browser."""

import pytest
from browser import CHROMIUM, Browser

from meshir.cli.reporting.page_python import excerpt
from support import ROOT, command

MLP = (ROOT / "samples/mlp.mlir").read_text()
MARKUP = "</script><!--<img src=x onerror=alert(1)>$data"
BIG, WIDE = "tensor<8192x8192xf32>", "tensor<8192x40960xf32>"
ROWS = '{sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}'
PYTHON = """def layer(params, x):
    x = jnp.tanh(x)
    x = constrain(x, None)
    return x * params["scale"]
"""
LAYERS = f"""sdy.mesh @mesh = <["x"=4]>
func.func @main(
    %x: {BIG} {ROWS} loc("x"),
    %scale: {BIG} {ROWS} loc("params['Scale']")) -> {BIG} {{
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %h = %x) : tensor<i32>, {BIG}
  cond {{
    %limit = stablehlo.constant dense<40> : tensor<i32>
    %more = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  }} do {{
    %one = stablehlo.constant dense<1> : tensor<i32>
    %j = stablehlo.add %i, %one : tensor<i32>
    %t = stablehlo.tanh %h {{sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{{"x"}}, {{}}]>]>}} : {BIG} loc(#loc2)
    %whole = sdy.sharding_constraint %t <@mesh, [{{}}, {{}}]> : {BIG} loc(#loc3)
    %u = stablehlo.multiply %whole, %scale : {BIG} loc(#loc4)
    stablehlo.return %j, %u : tensor<i32>, {BIG}
  }}
  return %r#1 : {BIG}
}}
#loc2 = loc("net.py":2:8)
#loc3 = loc("net.py":3:8)
#loc4 = loc("net.py":4:11)
"""


def write_page(folder, text, *flags, name="model.mlir"):
    (folder / name).write_text(text)
    assert command("report", folder / name, "--html", folder / "page.html", *flags).status == 0
    return folder / "page.html"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    started = Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture
def show(browser, tmp_path):
    def show(text, *flags, width=1440, **options):
        browser.open(write_page(tmp_path, text, *flags, **options), width=width)
        return browser

    yield show
    assert browser.problems == []
    assert browser.requests == [(tmp_path / "page.html").as_uri()]


def selected(page):
    return page.texts("#inspector h2")


def test_a_click_shows_the_sharding_its_reason_and_the_devices(show):
    page = show(MLP)
    page.click(".value", "%w_down")
    assert selected(page) == ["%w_down"]
    assert page.texts("#inspector .string") == ['<@mesh, [{"model"}, {}]>']
    assert '"model" comes from the annotation on %w_up, dimension 1' in page.texts(".reason span")
    assert page.texts(".block") == ["0, 4", "1, 5", "2, 6", "3, 7"]
    assert [*filter(None, page.texts(".span"))] == ["0:16", "16:32", "32:48", "48:64"]
    assert "Down: dimension 0, by model." in page.texts(".layout .note")
    page.click(".reason button")
    assert selected(page) == ["%w_up"]


def test_tables_and_charts_lead_to_the_source(show):
    page = show(MLP)
    page.click(".value", "%x")
    page.click("td button", "%y = dot_general")
    assert selected(page) == ["%y"]
    assert "all_reduce over model: %y 8x32xf32, 1 KiB" in page.texts(".reason")
    assert (
        page.evaluate("[...document.querySelectorAll('path')].map(p => p.getBBox().width > 9)")
        == [True] * 3
    )
    page.click(".chart")
    page.press("Home", "ArrowRight", "+", "Enter")
    assert selected(page)[0] in page.texts(".card .hint")[0] and selected(page) != ["%y"]


def test_the_keyboard_is_enough(show):
    page = show(MLP)
    page.press("/", *"%hidden", "Enter", "Escape")
    assert selected(page) == ["%hidden"]
    page.press("ArrowDown")
    assert selected(page) == ["%active"]
    page.press("ArrowRight", "Enter", "ArrowRight")
    assert selected(page) == ["%x"]
    page.press("/", *"absent", "Enter")
    assert page.texts("#found") == ["Not found"]


def test_each_call_of_a_function_has_its_own_reasons(show):
    page = show((ROOT / "samples/transformer.mlir").read_text())
    page.press("/", *"%squares", "Enter")
    first, second = page.texts("#inspector option")
    assert first.startswith("called by func.call @rms_norm, line 19") and "line 32" in second


def test_a_long_program_has_few_rows_at_a_time(show):
    chain = "".join(f"%v{n + 1} = stablehlo.tanh %v{n} : tensor<16x64xf32>\n" for n in range(1000))
    text = MLP.replace("%hidden =", "%v0 =").replace("tanh %hidden", "tanh %v1000")
    page = show(text.replace("  %active =", f"{chain}%active ="))
    page.press("/", *"%v500", "Enter")
    assert selected(page) == ["%v500"]
    assert len(page.texts(".row")) < 100
    page.evaluate("document.getElementById('source').scrollTop = 0")
    page.click(".value", "%w_up")
    assert selected(page) == ["%w_up"]


def test_the_end_of_a_file_taller_than_any_element_is_in_view(show):
    page = show("\n" * 450_000 + MLP)
    page.click(".value", "%w_down")
    assert selected(page) == ["%w_down"]
    assert "450016" in page.texts(".line-number")


def test_a_large_mesh_shows_a_corner(show):
    page = show(MLP, "--mesh", "data=16,model=64")
    page.click(".value", "%hidden")
    assert "These are 128 of 1024 blocks." in page.texts(".layout .note")
    assert page.texts(".block")[16] == "64"


def test_device_lists_are_complete(show):
    page = show(MLP, "--mesh", "data=16,model=64")
    page.click(".value", "%x")
    assert page.texts(".block")[1] == "64\N{EN DASH}127"
    page.click(".value", "%w_up")
    assert page.texts(".block")[1] == "1, 65, \N{HORIZONTAL ELLIPSIS}, 961"
    page = show(MLP.replace('"model"=4]', '"model"=4], device_ids=[7, 6, 5, 4, 3, 2, 1, 0]'))
    page.click(".value", "%w_up")
    assert page.texts(".block") == ["7, 3", "6, 2", "5, 1", "4, 0"]


@pytest.fixture
def layers(show, tmp_path):
    (tmp_path / "net.py").write_text(PYTHON)
    return lambda *flags, **options: show(LAYERS, *flags, **options)


def chosen_line(page):
    return page.texts('#python [aria-selected="true"] .line-number')


def test_it_opens_on_the_verdict_and_the_line_of_the_first_finding(layers):
    page = layers()
    assert page.texts("#verdict strong")[0] == "Fits"
    assert page.texts(".finding button")[0] == "net.py:3"
    assert page.texts(".finding pre")[0] == PYTHON.splitlines()[2].strip()
    assert chosen_line(page) == ["3"]
    assert page.texts("#python-3 .sent") == ["7.5 GiB"]  # 40 trips of three shards of 64 MiB


def test_only_functions_with_ops_go_into_the_page(tmp_path):
    (tmp_path / "net.py").write_text(f"{PYTHON}KEY = 'hunter2'\ndef log_in(): return 'sesame'\n")
    page = write_page(tmp_path, LAYERS).read_text()
    assert "def layer(params, x):" in page
    assert "hunter2" not in page and "sesame" not in page


def test_of_what_is_around_a_function_only_the_heading_is_shown():
    text = "def main():\n  key = 1\n  class Net:\n    size = 2\n    def f(x):\n      y = x\n      return -y\n"
    assert list(excerpt(text.splitlines(True), {7})) == [1, 3, 5, 6, 7]
    assert excerpt(["not Python at all\n"], {1, 9}) == {1: "not Python at all", 9: ""}


def test_python_and_mlir_lead_to_one_another(layers):
    page = layers()
    page.click("#python-2")
    assert selected(page) == ["%t"]
    page.click(".value", "%u")
    assert chosen_line(page) == ["4"]
    page.click("td button", "params['Scale']")
    assert (selected(page), chosen_line(page)) == (["%scale"], [])


def test_search_ignores_case_punctuation_and_locations(layers):
    page = layers()
    page.press("/", *"PARAMS.scale")
    assert page.texts("#found") == ["2 matches"]  # the parameter, and its use in Python
    page.press("Enter")
    assert (page.texts("#found"), selected(page)) == (["1 of 2"], ["%scale"])
    page.press("Enter")
    assert chosen_line(page) == ["4"]
    page.press("Escape", "/", *"net.py:2", "Enter")
    assert selected(page) == ["%t"]
    page.press("Escape", "/", *"net.py")
    assert page.texts("#found") == ["Not found"]


def test_a_row_opens_the_very_value_that_it_names(show):
    page = show(
        LAYERS.replace(
            "  return %r#1",
            f"  %s = stablehlo.reverse %r#1, dims = [1] : {BIG}\n  %p = stablehlo.concatenate %s, %s, %s, %s, %r#1, dim = 1 : ({BIG}, {BIG}, {BIG}, {BIG}, {BIG}) -> {WIDE}\n  return %p",
        )
        .replace(f"-> {BIG} {{", f"-> {WIDE} {{")
        .replace(f"return %p : {BIG}", f"return %p : {WIDE}")
    )
    page.click("td button", "%r#1")
    assert selected(page) == ["%r#1"]


def test_the_first_click_on_a_row_stays_with_its_first_op(show):
    page = show((ROOT / "samples/transformer.mlir").read_text())
    page.press("/", *"%w_q", "Enter")
    for name in ("%w_q", "%w_k"):
        page.click("td button", "(+2)")
        assert selected(page) == [name]


def test_changes_have_links(show):
    page = show(MLP.replace('{"model"}', "{}"), "--against", ROOT / "samples/mlp.mlir")
    page.click("td button", "was %y")
    assert selected(page) == ["%y"]


def test_the_timeline_has_every_trip(layers):
    page = layers()
    widths = "[...document.querySelectorAll('path:not(.curve)')].map(path => path.getBBox().width)"
    compute, links, loop = page.evaluate(widths)
    assert min(compute, links) > 0.9 * loop


def test_a_narrow_window_cuts_nothing_off_and_the_focus_follows(layers):
    page = layers(width=360)
    cells = "[...document.querySelectorAll('td, .card')]"
    assert page.evaluate(f"{cells}.every(x => x.getBoundingClientRect().right <= innerWidth)")
    page.click(".chart")
    assert page.evaluate("document.activeElement.id") == "source"
    assert page.evaluate("document.getElementById('code').getBoundingClientRect().top") < 1
    page.click("#back")
    assert page.evaluate("document.activeElement.ariaLabel") == "Memory"


def test_the_skip_link_and_show_more_place_the_focus(show):
    arguments = ", ".join(f"%x{n}: tensor<{20 - n}xf32>" for n in range(12))
    page = show(f"func.func @main({arguments}) {{ return }}")
    page.click(".card > button", "Show more")
    assert page.evaluate("document.activeElement.textContent").startswith("%x10")
    page.evaluate("document.querySelector('a').focus()")
    page.click("a")
    assert page.evaluate("document.activeElement.id") == "source"


def test_text_from_the_file_stays_text(show, tmp_path):
    (tmp_path / "net.py").write_text(PYTHON.replace("None", MARKUP))
    page = show(LAYERS.replace("Scale", MARKUP))
    assert page.evaluate("document.querySelectorAll('img, script').length") == 2
    assert all(MARKUP in page.texts(part)[-1] for part in ("#python", "#findings", "table"))
    text = MLP.replace('"model"', f'"{MARKUP}"').replace("// A mesh", f"// {MARKUP}")
    text = text.replace("xf32>\n", f'xf32> loc("{MARKUP}":1:1)\n')
    page = show(text, name="<b>&amp;.mlir")
    assert page.evaluate("document.querySelectorAll('img, b, script').length") == 2
    assert "<b>&amp;.mlir" in page.evaluate("document.title")
    for part in ("#heading", "#rows", "#inspector", "#python-file", "#overview"):
        assert MARKUP.partition("/")[2] in page.texts(part)[0]


def test_a_program_without_a_mesh_or_any_work(show):
    page = show("func.func @main(%x: tensor<0xf32>) { return }")
    assert page.texts(".totals strong") == ["0 B", "0 flop", "0 B", "0 s"]


def test_light_and_dark(show):
    page, colour = show(MLP), "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(colour) == "rgb(244, 245, 247)"
    page.click("#theme")
    assert page.evaluate(colour) == "rgb(16, 19, 24)"
