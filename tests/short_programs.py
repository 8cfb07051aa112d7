"""Standard text with every type dropped that follows from the rest."""

import re

import meshir

# Their result types say something that the operands do not.
_KEEP_RESULTS = [
    "all_gather",
    "bitcast_convert",
    "broadcast_in_dim",
    "convert",
    "custom_call",
    "dynamic_broadcast_in_dim",
    "dynamic_conv",
    "dynamic_iota",
    "dynamic_pad",
    "dynamic_reshape",
    "einsum",
    "infeed",
    "iota",
    "real_dynamic_slice",
    "recv",
    "reduce_scatter",
    "reshape",
    "rng",
    "rng_bit_generator",
    "torch_index_select",
    "unary_einsum",
    "uniform_quantize",
]
_PRODUCTS = ("dot", "dot_general", "convolution", "ragged_dot")
_KEEP_ALL = ("constant", "func", "mesh", "module", "unrealized_conversion_cast")


def _types_start(line):
    """Where the last ` : ` outside of brackets is."""
    depth = 0
    for token in reversed(list(re.finditer(r'"(?:[^"\\]|\\.)*"|->| : |[][(){}<>]', line))):
        if token[0] == " : " and depth == 0:
            return token.start()
        depth += (token[0] in ")]}>") - (token[0] in "([{<")
    return None


def _results(op):
    mnemonic = op.name.partition(".")[2]
    elements = {value.element_type for value in (*op.operands[:2], *op.results)}
    is_mixed = len(elements) > 1 or "quant" in str(elements)
    if mnemonic in _KEEP_RESULTS or (mnemonic in _PRODUCTS and is_mixed):
        return f" -> ({', '.join(map(str, op.result_types))})"
    return ""


def without_types(module):
    """The module's text, in which each op keeps at most its result types."""
    lines = str(module).split("\n")
    for op in meshir.parse("\n".join(lines)).walk():
        mnemonic, at = op.name.partition(".")[2], op.location.position().line - 1
        if mnemonic in _KEEP_ALL or (op.parent and op.parent.location is op.location):
            continue
        if mnemonic.endswith("_computation"):
            head, _, arguments = lines[at].rpartition(" (%")
            names = ", ".join(re.findall(r"%[\w$.-]+", f"%{arguments}"))
            lines[at] = f"{head} ({names}) {{" if head else lines[at]
        if lines[at].endswith("{"):
            indent = lines[at][: -len(lines[at].lstrip())]
            at = next(
                i for i in range(at, len(lines)) if re.match(indent + r"\}(?!, \{)", lines[i])
            )
        if mnemonic == "reduce" and lines[at + 1].lstrip().startswith("reducer"):
            lines[at + 1] = re.sub(r": tensor<.*?>(?=[,)])", "", lines[at + 1])
        if (start := _types_start(lines[at])) is not None:
            _, keyword, attributes = lines[at][start:].partition(" attributes ")
            lines[at] = lines[at][:start] + _results(op) + keyword + attributes
    return "\n".join(lines)
