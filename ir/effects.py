"""What an op does besides computing its results."""

from typing import NamedTuple


class Effect(NamedTuple):
    """Ops that share an `ordered` effect must run in program order."""

    name: str
    ordered: bool = False


Effects = frozenset[Effect]

UNKNOWN_EFFECT = Effect("unknown", ordered=True)
IO_EFFECT = Effect("io", ordered=True)
COMMUNICATION_EFFECT = Effect("communication", ordered=True)  # all devices must take part, in step
RANDOM_EFFECT = Effect("random", ordered=True)
ANNOTATION_EFFECT = Effect("annotation")  # means something to propagation even when unused

PURE: Effects = frozenset()
"""The `effects` of an op that has none."""
UNKNOWN_EFFECTS: Effects = frozenset({UNKNOWN_EFFECT})
DOES_IO: Effects = frozenset({IO_EFFECT})
"""The `effects` of an op that does input or output."""
COMMUNICATES: Effects = frozenset({COMMUNICATION_EFFECT})
DRAWS_RANDOM: Effects = frozenset({RANDOM_EFFECT})
ANNOTATES: Effects = frozenset({ANNOTATION_EFFECT})
