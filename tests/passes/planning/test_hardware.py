"""Hardware descriptions: their times, and their TOML form."""

import pytest

import meshir
from meshir.ir import AxisRef, Mesh
from meshir.ir.operation import ProductShape
from meshir.passes.planning.hardware import PRESETS, Tuning, load_hardware
from meshir.passes.planning.hardware_file import as_toml, parse_hardware
from meshir.passes.planning.topology import Link
from meshir.passes.planning.work import Cost, HostCopy, Kernel, Transfer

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
        ('base = "cpu"\n[nodes]\nbandwidth = 1\nlatency = 0', 2, "[nodes] needs 'size'"),
        ('base = "h100"\n[nodes]\nsize = 2.5', 3, "must be a whole number"),
        ('base = "h100"\n[nodes]\n[torus]', 3, "not both"),
        ('base = "tpu-v4"\n[torus]\nshape = 4', 3, "as in [4, 4, 8]"),
        ('base = "tpu-v4"\n[torus]\nshape = [4, 0]', 3, "must be a whole number"),
        ('base = "h100"\n[tuning]\nproducts = 80', 3, "a share from"),
        ("flops = 1e12", 1, "needs 'memory_bandwidth', in bytes per second"),
        ('base = "cpu"\nflops = = 1', 2, "this is not valid TOML"),
    ],
)
def test_a_fault_is_located(text, line, message):
    with pytest.raises(meshir.Error) as caught:
        parse_hardware(text)
    assert caught.value.line == line
    assert message in caught.value.diagnostics[0].message


def test_a_link_needs_its_axis():
    parse_hardware(TOY).check_axes(["slow"])
    with pytest.raises(meshir.Error, match="did you mean 'slows'") as caught:
        parse_hardware(TOY).check_axes(["slows"])
    assert caught.value.line == 10


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_can_be_written_out(name):
    assert parse_hardware(as_toml(PRESETS[name]), name) == PRESETS[name]


def test_the_figures_that_a_file_states_are_reached():
    stated = 'base = "h100"\nflops = 100\nlaunch = 0\n[link]\nbandwidth = 4\nlatency = 1'
    kernel = Kernel(1000, 0, 0, product=ProductShape(1, 10, 10, 5), precision="default")
    assert parse_hardware(stated).kernel_seconds(kernel) == 10
    assert parse_hardware(stated).seconds(Cost.of(Transfer("all_gather", (), 17, 4))) == 16 + 16
    assert parse_hardware(stated).tuning.error is None


def test_tuning_tiles_and_the_host():
    toy = parse_hardware(
        f"tile = 8\nhost_bandwidth = 2\n{TOY}[tuning]\nproducts = 0.5\nmemory = 0.25"
    )
    assert toy.kernel_seconds(Kernel(100, 0, 0, product=ProductShape(1, 1, 8, 2))) == 0.5 + 8
    assert toy.kernel_seconds(Kernel(0, 10, 0)) == 0.5 + 4
    assert toy.seconds(Cost.of(HostCopy(10))) == 5
    assert toy.peak_seconds(Cost.of(Kernel(100, 0, 0))) == 1


def sending(preset, kind, axes, device_ids=(), **sizes):
    """The seconds for each 100 GB of payload, at peak rates."""
    mesh, axes = Mesh(tuple(sizes.items()), device_ids), tuple(map(AxisRef, axes))
    transfer = Transfer(kind, axes, mesh.size_of(axes), 10**15, mesh)
    return pytest.approx(PRESETS[preset]._replace(tuning=Tuning()).seconds(Cost.of(transfer)) / 1e4)


def test_device_ids_decide_which_axis_crosses_nodes():
    within, between = 7 * 100 / 450, 7 * 100 / 50
    assert sending("h100", "all_gather", "y", x=8, y=8) == within
    assert sending("h100", "all_gather", "x", x=8, y=8) == between
    swapped = tuple(y * 8 + x for x in range(8) for y in range(8))
    assert sending("h100", "all_gather", "x", swapped, x=8, y=8) == within
    assert sending("h100", "all_gather", "y", x=4, y=4) == 3 * 100 / 450
    assert sending("h100", "collective_permute", "y", x=4, y=3) == 100 / 50  # not the first group


def test_the_devices_of_a_node_share_out_a_sum_but_not_an_exchange():
    assert sending("a100", "all_reduce", "x", x=32) == 2 * 3 / 4 * 100 / 8 / 25
    assert sending("a100", "all_to_all", "x", x=32) == 3 / 4 * 100 / 25


@pytest.mark.parametrize(
    ("preset", "devices", "gb_per_s"),
    [
        ("tpu-v5e", 256, 4 * 50),  # 16x16 wraps
        ("tpu-v5e", 64, 2 * 50),  # 8x8 does not
        ("tpu-v5p", 64, 6 * 100),
        ("tpu-v5p", 32, 3 * 100),  # no whole cube
    ],
)
def test_a_collective_uses_every_link_of_a_torus(preset, devices, gb_per_s):
    assert sending(preset, "all_gather", "x", x=devices) == (devices - 1) * 100 / gb_per_s


def test_an_axis_has_only_its_own_sides_of_a_torus():
    assert sending("tpu-v5p", "all_gather", "y", x=16, y=4) == 3 * 100 / 200
    assert sending("tpu-v5p", "all_gather", "x", x=16, y=4) == 15 * 100 / 400
    assert sending("tpu-v7x", "all_gather", "x", x=128) == 63 * 100 / 300


def test_a_mesh_must_fit_the_torus():
    small = parse_hardware('base = "tpu-v5e"\n[torus]\nshape = [2, 2]')
    with pytest.raises(meshir.Error, match="needs 8 chips, but the torus is 2x2"):
        small.seconds(Cost.of(Transfer("all_gather", (), 8, 1)))


def test_a_missing_file(tmp_path):
    with pytest.raises(meshir.Error, match=r"cannot read .*absent\.toml"):
        load_hardware(str(tmp_path / "absent.toml"))
