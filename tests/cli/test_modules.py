"""Files that hold several modules."""

import pytest

from support import ROOT, command

BODY = command("opt", ROOT / "samples/mlp.mlir").stdout.partition("\n")[2]
FIRST = f"module @first {{\n{BODY}"
SECOND = f"module @second {{\n{BODY}".replace('"model"=4', '"model"=2')


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (path := tmp_path / "input.mlir").write_text(text)
        return path

    return save


@pytest.mark.parametrize("passes", ["sdy-propagation-pipeline", "partition"])
def test_passes_take_each_module_as_a_program(passes, saved):
    def after(text):
        status, stdout, stderr = command("opt", saved(text), "-p", passes)
        assert (status, stderr) == (0, "")
        return stdout

    assert after(FIRST + SECOND) == command("opt", saved(after(FIRST) + after(SECOND))).stdout
    outer = f"module {{\n{FIRST}{BODY}"
    assert after(outer).count("sdy.sharding_per_value") == 2 * after(FIRST).count("_per_value")


@pytest.mark.parametrize("choice", ["second", "@second", "2"])
def test_a_module_is_chosen_by_name_or_number(choice, saved):
    alone = command("opt", saved(SECOND))
    assert command("opt", saved(FIRST + SECOND), "--module", choice) == alone


def test_a_wrong_choice_lists_the_modules(saved):
    assert (
        "--module takes first, second" in command("opt", saved(FIRST + SECOND), "--module=3").stderr
    )


@pytest.mark.parametrize("arguments", [["run"], ["report"], ["explain", "w_up"]])
def test_a_command_for_one_program_asks_which(arguments, saved):
    name, *rest = arguments
    path = saved(FIRST + SECOND)
    assert command(name, path, *rest) == (
        2,
        "",
        "error: the file has 2 modules; --module takes first, second\n",
    )
    assert command(name, path, *rest, "--module=second").status == 0
    assert command(name, saved(FIRST.replace("@main", "@other") + SECOND), *rest).status == 0


def test_check_looks_at_every_module(saved):
    status, _, stderr = command("check", saved("module {}\nmodule {}"), "--werror")
    assert (status, stderr.count("no function to check")) == (1, 2)
