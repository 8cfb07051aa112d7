"""Seeded mutations of valid files. Set MESHIR_FUZZ_SEEDS for a longer run."""

import os
import random
import re
import warnings
from functools import cache

import pytest

import meshir
from meshir.ir.locations import Source
from meshir.parser import parse_source
from support import ROOT

SEEDS = int(os.environ.get("MESHIR_FUZZ_SEEDS", "1500"))
BATCHES = 4
TOKEN = re.compile(r'\s+|"[^"\n]*"|[%@#!^]?[A-Za-z_][\w.]*|%?\d+|.')
ODD_NUMBERS = ["0", "1", "-1", "2", "7", "?", "4294967296", "9223372036854775807", "1.5"]


@cache
def corpus():
    """The samples and every valid part of the `.mlir` tests, in all printed forms."""
    texts = []
    for path in sorted([*(ROOT / "samples").glob("*.mlir"), *(ROOT / "tests").rglob("*.mlir")]):
        for part in path.read_text("utf-8").split("// -----"):
            if "expected-" in part or not isinstance(module := outcome(part), meshir.Module):
                continue
            if len(custom := module.to_text()) < 5000:
                texts += [custom, module.to_text(generic=True), module.to_text(debug_info=True)]
    return texts


def outcome(text, use_caches=True):
    with warnings.catch_warnings(action="ignore"):
        try:
            return parse_source(Source(text, "fuzz.mlir"), use_caches=use_caches)
        except meshir.Error as error:
            return error


def mutated(text, rng):
    tokens, lines = TOKEN.findall(text), text.splitlines(keepends=True)
    at = rng.choice([i for i, token in enumerate(tokens) if not token.isspace()])
    match rng.randrange(9):
        case 0:
            del tokens[at : at + rng.randint(1, 4)]
        case 1:
            tokens.insert(at, rng.choice(tokens))
        case 2:
            tokens[at] = rng.choice(TOKEN.findall(rng.choice(corpus())))
        case 3:
            tokens[at] = rng.choice([t for t in tokens if t[0] == tokens[at][0]])
        case 4 | 5:
            tokens[rng.choice([i for i, t in enumerate(tokens) if t.isdigit()] or [at])] = (
                rng.choice(ODD_NUMBERS)
            )
        case 6:
            lines.insert(
                rng.randrange(len(lines)),
                rng.choice(lines) if rng.random() < 0.5 else lines.pop(rng.randrange(len(lines))),
            )
            return "".join(lines)
        case 7:  # every copy of one type changes, which gets past the parser to the verifier
            types = re.findall(r"tensor<[^<>]*>", text) or ["none"]
            others = [
                *types,
                "tensor<f32>",
                "tensor<*xf32>",
                "tensor<?x0xi1>",
                "!stablehlo.token",
                "tuple<>",
                "i32",
            ]
            return text.replace(rng.choice(types), rng.choice(others))
        case _:
            return text[: rng.randrange(len(text))] + rng.choice(["", "\n}", "\u201c", '"'])
    return "".join(tokens)


def shown(result):
    return result.to_text(debug_info=True) if isinstance(result, meshir.Module) else str(result)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_only_errors_come_out_and_caches_change_nothing(batch):
    accepted = 0
    for seed in range(batch, SEEDS, BATCHES):
        rng = random.Random(seed)
        text = mutated(rng.choice(corpus()), rng)
        try:
            result = outcome(text)
            assert shown(result) == shown(outcome(text, use_caches=False))
            if isinstance(result, meshir.Module):
                accepted += 1
                assert meshir.parse(result.to_text()).to_text() == result.to_text()
            else:
                assert result.line > 0
        except Exception as failure:
            failure.add_note(f"seed {seed}:\n{text}")
            raise
    assert 0 < accepted < SEEDS / BATCHES
