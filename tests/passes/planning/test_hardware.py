"""Hardware descriptions: their times, and their TOML form."""

import pytest

import meshir
from meshir.ir import AxisRef
from meshir.passes.planning.hardware import PRESETS, Link, load_hardware
from meshir.passes.planning.hardware_file import parse_hardware
from meshir.passes.planning.work import Cost, Kernel, Transfer

TOY = """
flops = 100
memory_bandwidth = 10
launch = 0.5
link = { bandwidth = 4, latency = 1 }

[flops_by_type]
bf16 = 200

[links.slow]
bandwidth = 2
"""


def test_a_kernel_takes_the_slower_of_arithmetic_and_memory():
    toy = parse_hardware(TOY)
    assert toy.seconds(Cost.of(Kernel(1000, 10, 10))) == 0.5 + 10
    assert toy.seconds(Cost.of(Kernel(1000, 10, 10, "bf16")) * 2) == 2 * (0.5 + 5)
    assert toy.seconds(Cost.of(Kernel(1000, 150, 50))) == 0.5 + 20


@pytest.mark.parametrize(("axes", "bandwidth"), [(["fast"], 4), (["fast", "slow"], 2), ([], 4)])
def test_a_transfer_goes_at_the_pace_of_its_worst_axis(axes, bandwidth):
    transfer = Transfer("all_reduce", tuple(map(AxisRef, axes)), 4, 16)
    assert parse_hardware(TOY).seconds(Cost.of(transfer)) == 6 + 24 / bandwidth


def test_a_file_changes_a_preset(tmp_path):
    (tmp_path / "pod.toml").write_text('base = "h100"\n[links.data]\nbandwidth = 5e10')
    links = {"data": Link(5e10, PRESETS["h100"].link.latency)}
    found = load_hardware(str(tmp_path / "pod.toml"))._replace(link_locations={})
    assert found == PRESETS["h100"]._replace(name="pod", links=links)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ('base = "cpu"\nflop = 1e12', 2, "unknown key 'flop'; did you mean 'flops'?"),
        ('base = "h10"', 1, "did you mean 'h100'?"),
        ('base = "cpu"\nflops = "1 TF"', 2, "must be a number of flops per second"),
        ('base = "cpu"\nflops = nan', 2, "not nan"),
        ('base = "cpu"\nlink = 3', 2, "'link' must be a table"),
        ('base = "cpu"\n[link]\nlatency = 0\n[links.x]\nlatency = -1', 5, "'links.x.latency'"),
        ('base = "cpu"\n[flops_by_type]\nbfl16 = 1e12', 3, "did you mean 'bf16'?"),
        ("flops = 1e12", 1, "needs 'memory_bandwidth', in bytes per second"),
        ('base = "cpu"\nflops = = 1', 2, "this is not valid TOML"),
    ],
)
def test_a_fault_is_located(text, line, message):
    with pytest.raises(meshir.Error) as caught:
        parse_hardware(text)
    assert caught.value.line == line
    assert message in caught.value.diagnostics[0].message


def test_a_missing_file(tmp_path):
    with pytest.raises(meshir.Error, match=r"cannot read .*absent\.toml"):
        load_hardware(str(tmp_path / "absent.toml"))
