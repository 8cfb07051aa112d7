"""The page of `meshir report --html`, used in a real browser."""

import pytest
from browser import CHROMIUM, Browser

from support import ROOT, command

MLP = (ROOT / "samples/mlp.mlir").read_text()
MARKUP = "</script><!--<img src=x onerror=alert(1)>$data"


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
    def show(text, *flags, **options):
        browser.open(write_page(tmp_path, text, *flags, **options))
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
    page.press("Home", "ArrowRight", "ArrowRight", "+", "Enter")
    assert selected(page) == ["%hidden"]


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


def test_text_from_the_file_stays_text(show):
    text = MLP.replace('"model"', f'"{MARKUP}"').replace("// A mesh", f"// {MARKUP}")
    text = text.replace("xf32>\n", f'xf32> loc("{MARKUP}":1:1)\n')
    page = show(text, name="<b>&amp;.mlir")
    assert page.evaluate("document.querySelectorAll('img, b, script').length") == 2
    assert "<b>&amp;.mlir" in page.evaluate("document.title")
    for part in ("#heading", "#rows", "#inspector", "table"):
        assert MARKUP in page.texts(part)[0]


def test_a_program_without_a_mesh_or_any_work(show):
    page = show("func.func @main(%x: tensor<0xf32>) { return }")
    assert page.texts(".totals strong") == ["0 B", "0 flop", "0 B", "0 s"]


def test_light_and_dark(show):
    page, colour = show(MLP), "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(colour) == "rgb(244, 245, 247)"
    page.click("#theme")
    assert page.evaluate(colour) == "rgb(16, 19, 24)"
