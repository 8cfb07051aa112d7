"""The Python side of infeed, outfeed and host transfers."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from meshir.ir.arrays import Array


class Host:
    """Queues by channel id. The channel None is the infeed and the outfeed."""

    def __init__(self) -> None:
        self.incoming: defaultdict[int | None, deque[Sequence[Any]]] = defaultdict(deque)
        self.outgoing: defaultdict[int | None, list[list[Array]]] = defaultdict(list)

    def feed(self, *arrays: Any, channel: int | None = None) -> None:
        """Queue the tensors that one `infeed`, or one `recv` on `channel`, will get."""
        self.incoming[channel].append(arrays)
