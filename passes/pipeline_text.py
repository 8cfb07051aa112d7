"""Pipelines as text: `cse,canonicalize{max-rewrites=5}`, flat or nested as MLIR nests them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from meshir.ir.diagnostics import Error, did_you_mean
from meshir.passes.base import Option, Pass
from meshir.passes.registry import find_pass, pass_names

# Each pass knows what it runs on, so these only group.
_ANCHORS = ("builtin.module", "func.func", "any")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_CLOSERS = {"(": ")", "{": "}", "[": "]"}


class PipelineError(Error):
    """The pipeline is at fault, not the module."""


def parse_pipeline(text: str) -> list[Pass[Any]]:
    passes: list[Pass[Any]] = []
    pending = list(_split(text, ","))[::-1]
    while pending:
        item = pending.pop()
        match = re.fullmatch(r"([\w.-]+)\s*(?:\{(.*)\}|\((.*)\))?", item, re.DOTALL)
        if match is None:
            raise PipelineError.at(
                None, f"expected a pass such as 'name{{option=value}}', not '{item}'"
            )
        name, options, nested = match.groups()
        if nested is None:
            passes.append(make_pass(name, options or ""))
        elif name in _ANCHORS:
            pending += reversed(list(_split(nested, ",")))
        else:
            problem = f"passes nest only in {' or '.join(_ANCHORS)}, not in '{name}'"
            raise PipelineError.at(None, f"{problem}; options go in braces")
    return passes


def make_pass(name: str, options: str = "") -> Pass[Any]:
    """A pass from its name and its space-separated `option=value` settings."""
    cls = find_pass(name)
    if cls is None:
        raise PipelineError.at(None, f"there is no pass '{name}'{did_you_mean(name, pass_names())}")
    declared = {key.replace("_", "-"): key for key in cls.options}
    settings = {}
    for setting in _split(options, " \t\n"):
        key, equals, value = setting.partition("=")
        if key not in declared:
            hint = did_you_mean(key, declared) or f"; it has {', '.join(declared) or 'none'}"
            raise PipelineError.at(None, f"the pass '{name}' has no option '{key}'{hint}")
        try:
            settings[declared[key]] = _convert(
                cls.options[declared[key]], value if equals else None
            )
        except ValueError as expected:
            problem = f"option '{key}' of '{name}' cannot be '{value}': {expected}"
            raise PipelineError.at(None, problem) from None
    return cls(**settings)


def _convert(option: Option, text: str | None) -> Any:
    if isinstance(option.default, bool):
        if text is not None and text.lower() not in _BOOLEANS:
            raise ValueError("expected true or false")
        return text is None or _BOOLEANS[text.lower()]
    if text is None:
        raise ValueError("expected '=' and a value")
    if text[:1] + text[-1:] in ('""', "''", "{}"):
        text = text[1:-1]
    if option.parse is not None:
        return option.parse(text)
    if option.choices and text not in option.choices:
        raise ValueError(
            f"expected one of {', '.join(option.choices)}{did_you_mean(text, option.choices)}"
        )
    if isinstance(option.default, tuple):
        return tuple(_split(text, ","))
    if isinstance(option.default, int | float):
        try:
            return type(option.default)(text)
        except ValueError:
            is_whole = isinstance(option.default, int)
            raise ValueError(f"expected {'a whole number' if is_whole else 'a number'}") from None
    return text


def _split(text: str, separators: str) -> Iterator[str]:
    """The non-empty parts between separators that are outside all brackets and quotes."""
    start, closers = 0, []
    for match in re.finditer(r""""[^"]*"|'[^']*'|[\s\S]""", text):
        token = match[0]
        if token in _CLOSERS:
            closers.append(_CLOSERS[token])
        elif token in _CLOSERS.values() and (not closers or closers.pop() != token):
            raise PipelineError.at(None, f"unexpected '{token}' in '{text}'")
        elif token in separators and not closers:
            if part := text[start : match.start()].strip():
                yield part
            start = match.end()
    if closers:
        raise PipelineError.at(None, f"missing '{closers[-1]}' in '{text}'")
    if part := text[start:].strip():
        yield part
