"""The work of kernels whose `backend_config` tells it. A config of another form tells nothing."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from meshir.ir.attributes import Dictionary, IntegerAttr, StringAttr
from meshir.ir.types import TensorType

if TYPE_CHECKING:
    from meshir.dialects.stablehlo.calls import CustomCall


class Work(NamedTuple):
    """Of one run on one device. Without `bytes_accessed`, those of the operands and results."""

    flops: int
    bytes_accessed: int | None = None
    bytes_sent: int = 0
    is_attention: bool = False


StatedWork = Callable[["CustomCall"], Work | None]


def pallas(op: CustomCall) -> Work | None:
    """The `cost_estimate` that its author gave."""
    estimate = _entry(_json(op), "custom_call_config", "cost_estimate")
    keys = "flops", "bytes_accessed", "remote_bytes_transferred"
    flops, accessed, sent = (_count(_entry(estimate, key)) for key in keys)
    return None if flops is None else Work(flops, accessed or None, sent or 0)


def cudnn_attention(products: int) -> StatedWork:
    """Each of the products is as large as that of the queries with the keys."""

    def work(op: CustomCall) -> Work | None:
        config = _entry(_json(op), "cudnn_fmha_backend_config")
        sizes = _entry(config, "intermediate_tensor_shape", "dimensions")
        scores = [n for size in sizes if (n := _count(size))] if isinstance(sizes, list) else []
        query = op.operands[0].type if op.operands else None
        if len(scores) != 4 or not (isinstance(query, TensorType) and query.is_static):
            return None
        batch, heads, queries, keys = scores
        seen = float(keys)
        if "CAUSAL" in str(_entry(config, "mask_type")):
            window = min(_count(_entry(config, "sliding_window_length")) or keys, keys)
            seen = window - window * window / (2 * keys)
        flops = 2 * batch * heads * queries * seen * math.prod(query.shape[-1:])
        return Work(round(products * flops), is_attention=True)

    return work


def flash_attention(op: CustomCall) -> Work | None:
    """What a prediction puts in the place of attention that is written out."""
    config = op.backend_config
    flops = config.entries.get("flops") if isinstance(config, Dictionary) else None
    return Work(flops.value, is_attention=True) if isinstance(flops, IntegerAttr) else None


def _json(op: CustomCall) -> object:
    try:
        return json.loads(c.value) if isinstance(c := op.backend_config, StringAttr) else None
    except (ValueError, RecursionError):
        return None


def _entry(tree: object, *keys: str) -> object:
    for key in keys:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def _count(entry: object) -> int | None:
    """The JSON of a protocol buffer has its long integers in quotes."""
    if isinstance(entry, str) and entry.isdecimal() and len(entry) < 30:
        return int(entry)
    return int(entry) if isinstance(entry, int | float) and 0 <= entry < 1e30 else None
