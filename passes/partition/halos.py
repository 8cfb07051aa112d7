"""Exchanges that give each device a stretch of a sharded dimension, whoever holds it.

Halos, slices, padding, concatenation and reversal are all that: blocks lie along a line, and
device `i` wants `length` elements of it from `i * step` on.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.dims import with_size
from meshir.ir.layout import block_size
from meshir.ir.sharding import Axes
from meshir.ir.values import Value
from meshir.passes.partition.collectives import permute, shifting
from meshir.passes.partition.device import Device

_MOST_ROUNDS = 16  # beyond this, moving the axes to another dimension or gathering is better


class Span(NamedTuple):
    """A dimension of `size` elements whose first lies at `start` on the line.

    `block` is what each device holds, if that is not an even share, and `skipped` is how many held
    elements come before the span. If `is_reversed`, each device has already reversed its block.
    """

    size: int
    start: int
    block: int = 0
    skipped: int = 0
    is_reversed: bool = False


class Exchange(NamedTuple):
    """Of what the `parts` devices want, only the line before `limit` matters."""

    spans: tuple[Span, ...]
    parts: int
    step: int
    length: int
    limit: int


class _Piece(NamedTuple):
    size: int
    place: int  # in the receiver's stretch
    start: int  # in the sender's blocks, joined
    sender: int
    receiver: int


class _Round(NamedTuple):
    """Each device sends at most one piece and receives at most one, or all keep their own."""

    size: int
    is_local: bool
    sent: dict[int, _Piece]
    received: dict[int, _Piece]


def elements_sent(exchange: Exchange) -> int | None:
    """By each device, for each position in the other dimensions; None if it takes many rounds."""
    rounds = _schedule(exchange)
    return None if rounds is None else sum(found.size for found in rounds if not found.is_local)


def run_exchange(
    device: Device,
    exchange: Exchange,
    blocks: Sequence[Value],
    dim: int,
    axes: Axes,
    fill: Value | None = None,
) -> Value:
    """This device's stretch. Where the line is empty it holds `fill`, or else anything."""
    rounds = _schedule(exchange)
    assert rounds is not None
    held = blocks[0] if len(blocks) == 1 else device(hlo.Concatenate(blocks, dim))
    shape = with_size(held.shape, dim, exchange.length)
    if len(rounds) == 1 and _is_in_place(rounds[0], exchange, fill):
        return _send(device, rounds[0], exchange.parts, held, dim, axes, exchange.length)
    fill = fill or device.constant(held.element_type, 0)
    if len(rounds) == 1 and _only_masks(found := rounds[0]):
        piece = _send(device, found, exchange.parts, held, dim, axes, exchange.length)
        sizes = [
            found.received[i].size if i in found.received else 0 for i in range(exchange.parts)
        ]
        is_data = device.is_before(device.lookup(axes, sizes), dim, shape)
        return device(hlo.Select(is_data, piece, device.filled(fill, shape)))
    # The buffer has room at its end for what a device receives in a round that is not for it.
    room = exchange.length + max((found.size for found in rounds), default=0)
    buffer = device.filled(fill, with_size(shape, dim, room))
    for found in rounds:
        piece = _send(device, found, exchange.parts, held, dim, axes, found.size)
        absent = _Piece(found.size, exchange.length, 0, 0, 0)
        pieces = [found.received.get(index, absent) for index in range(exchange.parts)]
        place = {dim: device.lookup(axes, [each.place for each in pieces])}
        if any(each.size < found.size and not _ends(each, exchange) for each in pieces):
            size = device.lookup(axes, [each.size for each in pieces])
            old = device.sliced(buffer, place, piece.shape)
            piece = device(hlo.Select(device.is_before(size, dim, piece.shape), piece, old))
        buffer = device.updated(buffer, piece, place)
    return device.sliced(buffer, {}, shape)


def _send(
    device: Device, found: _Round, count: int, held: Value, dim: int, axes: Axes, size: int
) -> Value:
    any_piece = next(iter(found.sent.values()))
    starts = [found.sent.get(index, any_piece).start for index in range(count)]
    held = device.fitted(held, with_size(held.shape, dim, max(held.shape[dim], max(starts) + size)))
    piece = device.sliced(
        held, {dim: device.lookup(axes, starts)}, with_size(held.shape, dim, size)
    )
    pairs = tuple((each.sender, each.receiver) for each in found.sent.values())
    return piece if found.is_local else permute(device, piece, shifting(device.mesh, axes, pairs))


def _is_in_place(found: _Round, exchange: Exchange, fill: Value | None) -> bool:
    """Whether what each device gets in this round is its whole stretch."""
    pieces = found.received.values()
    is_whole = all(piece.place == 0 and _ends(piece, exchange) for piece in pieces)
    wanting = min(exchange.parts, block_size(exchange.limit, exchange.step))
    is_everyone = fill is None or len(pieces) == wanting
    return is_whole and is_everyone and (found.is_local or found.size == exchange.length)


def _only_masks(found: _Round) -> bool:
    """Whether each device keeps a piece at the start of its stretch. That needs no buffer."""
    return found.is_local and not any(piece.place for piece in found.received.values())


def _ends(piece: _Piece, exchange: Exchange) -> bool:
    """Whether nothing that matters follows the piece in its receiver's stretch."""
    wanted = min(exchange.length, exchange.limit - piece.receiver * exchange.step)
    return piece.place + piece.size >= wanted


@lru_cache(maxsize=1 << 10)
def _schedule(exchange: Exchange) -> list[_Round] | None:
    """Largest pieces first, each into the first round in which both its devices are idle."""
    for span in exchange.spans:
        block = span.block or block_size(span.size, exchange.parts)
        if min(exchange.length, span.size) // block > _MOST_ROUNDS:
            return None
    rounds: list[_Round] = []
    for piece in sorted(_pieces(exchange), key=lambda piece: (-piece.size, piece)):
        is_local = piece.sender == piece.receiver
        for found in rounds:
            is_idle = piece.sender not in found.sent and piece.receiver not in found.received
            if is_idle and found.is_local == is_local:
                break
        else:
            if len(rounds) > _MOST_ROUNDS:
                return None
            rounds.append(found := _Round(piece.size, is_local, {}, {}))
        found.sent[piece.sender] = found.received[piece.receiver] = piece
    return rounds


def _pieces(exchange: Exchange) -> Iterator[_Piece]:
    count, held = exchange.parts, 0
    for span in exchange.spans:
        block = span.block or block_size(span.size, count)
        # Reversed, the padding of the last block comes first.
        origin = span.start - (block * count - span.size if span.is_reversed else span.skipped)
        for receiver in range(count):
            first = receiver * exchange.step
            at = max(first, span.start)
            end = min(first + exchange.length, exchange.limit, span.start + span.size)
            while at < end:
                part, start = divmod(at - origin, block)
                size = min(block - start, end - at)
                sender = count - 1 - part if span.is_reversed else part
                yield _Piece(size, at - first, held + start, sender, receiver)
                at += size
        held += block
