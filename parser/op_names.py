"""From the name of an op in the text to its class."""

from __future__ import annotations

from meshir.ir.diagnostics import Error, Hint, did_you_mean
from meshir.ir.dialect import all_dialects, find_dialect, find_op
from meshir.ir.operation import Operation
from meshir.ir.unregistered import unregistered_op

# Other MLIR tools read these, so an op of theirs is the last thing to complain about.
_UPSTREAM_DIALECTS = ("arith", "cf", "complex", "llvm", "math", "memref", "scf", "tensor", "vector")
_CARRY_ALONG = "; to carry it along unchecked, use --allow-unregistered-dialect"
_JAX_DIALECTS = ("stablehlo", "chlo", "sdy")
FROM_NEWER_JAX = "the file may come from a newer JAX than this meshir knows"


def custom_op(name: str, enclosing_dialect: str) -> type[Operation]:
    """The op of a bare name. The ops of `func` and `builtin` may leave out their dialect."""
    if name == "return" and enclosing_dialect == "sdy":
        name = "sdy.return"  # as Shardy's guides write it
    cls = find_op(name) if "." in name else find_op(f"func.{name}") or find_op(f"builtin.{name}")
    if cls is None:
        advice = "; an op of an unknown dialect can only be written in generic form"
        raise _unknown(name, advice)
    if cls.syntax is None and cls.name not in cls.dialect.short_forms:
        generic = f'"{cls.name}"(operands) <{{attributes}}> : (types) -> types'
        raise Error.at(None, f"'{cls.name}' has no custom form; write it as {generic}")
    return cls


def own_return(enclosing_dialect: str) -> type[Operation]:
    """What `return` stands for in a short form."""
    return find_op(f"{enclosing_dialect}.return") or custom_op("return", "")


def generic_op(name: str, allow_unregistered: bool) -> type[Operation]:
    if cls := find_op(name):
        return cls
    if is_upstream(name) or (
        allow_unregistered and name and not find_dialect(name.partition(".")[0])
    ):
        return unregistered_op(name)
    raise _unknown(name, _CARRY_ALONG)


def is_upstream(name: str) -> bool:
    """Whether this is an op of MLIR's own dialects that meshir does not implement."""
    return name.partition(".")[0] in _UPSTREAM_DIALECTS and not find_op(name)


def unimplemented(op: Operation) -> Error:
    return Error.at(op.location, f"meshir does not implement '{op.name}'{_CARRY_ALONG}")


def _unknown(name: str, advice_for_unknown_dialect: str) -> Error:
    prefix, dot, _ = name.partition(".")
    if is_upstream(name) and find_dialect(prefix):
        problem = f"meshir does not implement '{name}', so it must be written in generic form"
        return Error.at(None, problem)
    if dot and (dialect := find_dialect(prefix)):
        mnemonics = [found.partition(".")[2] for found in dialect.ops]
        hint = did_you_mean(name.partition(".")[2], mnemonics, lambda found: f"'{prefix}.{found}'")
        error = Error.at(None, f"the {prefix} dialect has no op '{name}'" + hint)
        return error.note(None, FROM_NEWER_JAX) if prefix in _JAX_DIALECTS else error
    known = [found for dialect in all_dialects() for found in dialect.ops]
    if not dot:
        by_mnemonic = {found.partition(".")[2]: found for found in reversed(known)}
        hint = did_you_mean(name, by_mnemonic, lambda found: f"'{by_mnemonic[found]}'")
        if isinstance(hint, Hint):
            hint = Hint.of(hint, name, by_mnemonic[hint.suggestion.right])
        return Error.at(None, f"'{name}' is not an op" + hint)
    hint = did_you_mean(name, known) or advice_for_unknown_dialect
    return Error.at(None, f"the dialect of '{name}' is not known" + hint)
