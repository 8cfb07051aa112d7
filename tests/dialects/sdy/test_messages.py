"""What a hand author reads after each kind of mistake."""

import pytest

import meshir
from meshir.dialects.sdy.strict import strict_faults

MESH = 'sdy.mesh @grid = <["data"=4, "model"=2]>\n'
T = "tensor<8x8xf32>"


def program(body, sharding=None):
    attribute = f" {{sdy.sharding = #sdy.sharding{sharding}}}" if sharding else ""
    return f"{MESH}func.func @main(\n    %x: {T}{attribute}) {{\n  {body}\n  return\n}}"


def manual(sharding, axes, local, inside=""):
    return program(
        f"%y = sdy.manual_computation(%x) in_shardings=[{sharding}] out_shardings=[{sharding}]"
        f" manual_axes={axes} (%a: {local}) {{\n{inside}\nsdy.return %a : {local}\n}} : ({T}) -> {T}"
    )


def first_fault(text):
    with pytest.raises(meshir.Error) as caught:
        meshir.parse(text)
    return caught.value.diagnostics[0]


def text_at(text, diagnostic):
    return text.splitlines()[diagnostic.line - 1][diagnostic.column - 1 :]


@pytest.mark.parametrize(
    ("sharding", "advice", "token"),
    [
        ('<@grid, [{"data"}, {"modle"}]>', 'did you mean "model"?', '"modle"'),
        ("<@gird, [{}, {}]>", "did you mean @grid?", "@gird"),
        ('<@grid, [{"data"}]>', f"describes 1 dimension, but {T} has 2", "<@grid"),
        ('<@grid, [{"data"}, {"data"}]>', "in both dimension 0 and dimension 1", '"data"'),
        ('<@grid, [{"data":(1)2, "data":(2)2}, {}]>', 'one axis; write "data"', '"data":(1)2'),
        ('<@grid, [{"data":(2)4}, {}]>', "2 x 4 = 8 must divide", '"data":(2)4'),
        ('<@grid, [{"data":(1)4}, {}]>', 'the whole axis; write "data"', '"data":(1)4'),
        ("<@grid, [{}, {}p2]>", "write {} or {?}p2", "{}p2"),
        ('<@grid, [{}, {}], replicated={"model", "data"}>', 'write {"data", "model"}', '{"model"'),
    ],
)
def test_a_bad_sharding_gets_advice_at_its_token(sharding, advice, token):
    text = program("", sharding)
    fault = first_fault(text)
    assert fault.line == 2
    assert advice in fault.message
    assert text_at(text, fault.notes[0]).startswith(token)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('sdy.mesh @m = <["x"=2, "y"=2], device_ids=[1, 0]>', "size 2 x 2 need 4 device ids, not 2"),
        ('sdy.mesh @m = <["x"=3], device_ids=[2, 2, 0]>', "1 is missing"),
        (program("", '<@grid, [{}, {}], replicted={"data"}>'), "did you mean 'replicated'?"),
        (
            program(f"%y = stablehlo.abs %x {{sdy.sharding = #sdy.sharding<@grid, [{{}}, {{}}]>}} : {T}"),
            "write #sdy.sharding_per_value<[<@grid, [{}, {}]>]>",
        ),
        (
            manual('<@grid, [{"data", "model"}, {}]>', '{"data", "model"}', T),
            f'must take tensor<1x8xf32>, not {T}: dimension 0 is 8 / ("data"=4 x "model"=2) = 1',
        ),
        (manual('<@grid, [{"model", "data"}, {}]>', '{"data"}', T), 'write {"data", "model"}'),
        (manual("<@grid, [{}, {}]>", '{"dta"}', T), 'did you mean "data"?'),
        (
            manual("<@grid, [{}, {}]>", '{"data"}', T, f'%b = sdy.reshard %a <@grid, [{{"data"}}, {{}}]> : {T}'),
            'axis "data" is already manual here',
        ),
        (
            program(f'%y = sdy.all_slice [{{"data"}}, {{}}] %x out_sharding=<@grid, [{{}}, {{}}]> : {T}'),
            'turns [{}, {}] into [{"data"}, {}], but out_sharding has {} in dimension 0',
        ),
        (
            program(
                f'%y = sdy.all_gather [{{"data"}}, {{}}] %x out_sharding=<@grid, [{{"model"}}, {{}}]> : {T}',
                '<@grid, [{"data", "model"}, {}]>',
            ),
            'does not end in {"data"}',
        ),
        (
            program(f"%y = stablehlo.abs %x {{sdy.sharding_rule = #sdy.op_sharding_rule<([i, j])->([i, k]) {{i=8, j=8}}>}} : {T}"),
            "puts factor k on result 0, but gives it no size",
        ),
    ],
)  # fmt: skip
def test_the_message_gives_the_values(text, advice):
    assert advice in first_fault(text).message


def test_only_strict_refuses_what_jax_writes():
    module = meshir.parse(manual('<@grid, [{"data"}, {}]>', '{"model", "data"}', "tensor<2x8xf32>"))
    order, operand, result = (fault.message for fault in strict_faults(module))
    assert order.endswith('write {"data", "model"}')
    assert operand.endswith('write <@grid, [{"data"}, {}], replicated={"model"}>')
    assert "result 0" in result
    meshir.run_passes(module, "sdy-manual-axes-cleanup")
    assert strict_faults(module) == []


def test_a_mesh_of_65536_devices():
    ids = ", ".join(map(str, reversed(range(65536))))
    text = f'sdy.mesh @big = <["x"=256, "y"=256], device_ids=[{ids}]>'
    assert text in meshir.parse(text).to_text()
