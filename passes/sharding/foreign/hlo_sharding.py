"""Reading the value of `mhlo.sharding`. Its errors have no location: the caller knows that."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from meshir.ir.attributes import Attribute
from meshir.ir.diagnostics import Error
from meshir.ir.limits import MAX_DEVICES, MAX_NESTING
from meshir.ir.locations import Source
from meshir.ir.sharding import REDUCTIONS, AxisRef, Mesh, TensorSharding
from meshir.parser.tables import ATTRIBUTE
from meshir.parser.terms import TermReader

AttributeT = TypeVar("AttributeT", bound=Attribute)
Numbers = tuple[int, ...]


class Tiling(NamedTuple):
    """`devices` as an array of `shape`: a dimension for each of the tensor's, then the subgroups.

    Without devices, all of them form the one subgroup, and any rank will do.
    """

    subgroups: tuple[str, ...]  # each is "replicated", "manual" or "unreduced"
    shape: Numbers = ()
    devices: Numbers = ()
    reduction: str = "sum"

    @property
    def rank(self) -> int:
        return len(self.shape) - len(self.subgroups)

    def __hash__(self) -> int:
        """It is looked up for every value, and may have thousands of devices."""
        return hash((self.subgroups, self.shape, self.devices[:16]))


class HloSharding(NamedTuple):
    """That of one tensor. A `TensorSharding` without dimensions suits any rank."""

    layout: Tiling | TensorSharding | None  # None: left to propagation
    manual: frozenset[str] = frozenset()  # of a sharding by mesh
    group: str | None = None  # such as "shard_as 3"


_LIST = r"(?:\d{1,9}(?:,\d{1,9})*)"
_DEVICES = rf"(?:(?:<=)?\[(?P<iota>{_LIST})\](?:T\((?P<order>{_LIST})\))?|(?P<listed>{_LIST}))"
_SUBGROUP = "(?:replicated|manual|unreduced)"
_TILED = re.compile(
    rf"devices=\[(?P<shape>{_LIST})\]{_DEVICES}"
    rf"(?:(?P<partly>last_tile_dim_replicate)"
    rf"|last_tile_dims=\{{(?P<subgroups>{_SUBGROUP}(?:,{_SUBGROUP})*)\}})?"
)
_BY_MESH = re.compile(
    rf"mesh(?P<axes>\[[^]]*\])(?:,device_ids=\({_DEVICES}\))?,"
    rf"(?:(?P<whole>{_SUBGROUP})(?:=(?P<reduction>max|min|sum))?"
    r"|(?P<dims>\[.*?)(?:,manual=\{(?P<manual>[^}]*)\})?)"
)
_ONE_DEVICE = re.compile(
    r"maximaldevice=(\d{1,9})|(?:maximal_mesh|single_device)\[device_id=(\d{1,9})\]"
)
_GROUP = re.compile(r"(shard_as|shard_like)(\d+)$")
_STRING = r'"(?:[^"\\]|\\.)*+"'
_RECORD = rf'\{{(?:{_STRING}|[^{{}}"])*+\}}'
# Axis names are kept whole; blanks, comments and metadata say nothing about the layout.
_NOISE = re.compile(
    rf"""('[^']*')|,?\s*+metadata=\{{(?:{_STRING}|{_RECORD}|[^{{}}"])*+\}}|/\*[^*]*\*/|\s+"""
)
_MEMBER = r"\{((?:'[^']*'|[^{}']|\{(?:'[^']*'|[^{}'])*+\})++)\}"


def read_hlo_sharding(text: str) -> list[HloSharding]:
    """A sharding, or the members of a tuple of them; as text, or a serialized `OpSharding`."""
    if not text.lstrip().startswith("{"):
        return _from_proto(text.encode("utf-8", "surrogateescape"))
    text = _NOISE.sub(r"\1", text)
    is_tuple = text.startswith(("{{", "{}"))
    if not re.fullmatch(rf"\{{(?:{_MEMBER},?)*+\}}" if is_tuple else _MEMBER, text):
        raise Error.at(None, "its braces do not match")
    return [_from_text(body) for body in re.findall(_MEMBER, text[1:-1] if is_tuple else text)]


def read_attribute(text: str, cls: type[AttributeT]) -> AttributeT:
    """An attribute that is written inside a string."""
    reader = TermReader(Source(text, ""), {}, use_caches=False)
    try:
        found = reader.read_island(ATTRIBUTE, [])
    except Error as error:
        raise Error.at(None, error.diagnostics[0].message) from None
    if not isinstance(found, cls) or text[reader.offset :].strip():
        raise Error.at(None, f"it is not a {cls.__name__}")
    return found


def _from_text(body: str) -> HloSharding:
    group = None
    if found := _GROUP.search(body):
        body, group = body[: found.start()], " ".join(found.groups())
    if body == "unknown":
        return HloSharding(None, group=group)
    if re.fullmatch(_SUBGROUP, body):
        return HloSharding(Tiling((body,)), group=group)
    if found := _ONE_DEVICE.fullmatch(body):
        return HloSharding(_on_device(int(found[1] or found[2])), group=group)
    if found := _TILED.fullmatch(body):
        named = "replicated" if found["partly"] else found["subgroups"]
        subgroups = tuple(named.split(",")) if named else ()
        return HloSharding(
            _tiled(subgroups, _numbers(found["shape"]), _devices(found)), group=group
        )
    if found := _BY_MESH.fullmatch(body):
        return _by_mesh(found)._replace(group=group)
    raise Error.at(
        None,
        "expected a form such as {replicated}, {manual}, {maximal device=0}, "
        "{devices=[2,1,4]<=[8] last_tile_dim_replicate} or {mesh['x'=2], [{'x'}, {}]}",
    )


def _by_mesh(found: re.Match[str]) -> HloSharding:
    """Apart from its quotes and manual axes, this form is sdy's."""
    ids = _devices(found)
    order = f", device_ids={list(ids)}" if ids != tuple(range(len(ids))) else ""
    text = f"#sdy.sharding<mesh<{found['axes']}{order}>, {found['dims'] or '[]'}>"
    sharding = read_attribute(text.replace("'", '"'), TensorSharding)
    mesh = sharding.mesh
    assert isinstance(mesh, Mesh)
    if found["whole"] == "unreduced":
        unreduced = tuple(map(AxisRef, mesh.sizes))
        sharding = sharding.replace(unreduced=unreduced, reduction=found["reduction"] or "sum")
    manual = re.findall("'([^']*)'", found["manual"] or "")
    return HloSharding(sharding, frozenset(mesh.sizes if found["whole"] == "manual" else manual))


def _numbers(text: str | None) -> Numbers:
    return tuple(map(int, text.split(","))) if text else ()


def _devices(found: re.Match[str]) -> Numbers:
    return _numbers(found["listed"]) or _iota(_numbers(found["iota"]), _numbers(found["order"]))


def _iota(shape: Sequence[int], order: Sequence[int]) -> Numbers:
    """0, 1, 2... as an array of `shape`, transposed to `order` and flattened."""
    if (count := math.prod(shape)) > MAX_DEVICES:
        raise Error.at(None, f"it has more devices than the limit of {MAX_DEVICES:,}")
    if order and sorted(order) != list(range(len(shape))):
        raise Error.at(None, f"the transposition {list(order)} does not fit {list(shape)}")
    devices = [0] if shape and count else []
    for dim in order or range(len(shape)):
        if shape[dim] > 1:
            stride = math.prod(shape[dim + 1 :])
            devices = [first + step * stride for first in devices for step in range(shape[dim])]
    return tuple(devices)


def _tiled(subgroups: tuple[str, ...], shape: Numbers, devices: Numbers) -> Tiling:
    if (count := math.prod(shape)) != len(devices) or not count:
        raise Error.at(None, f"the tiles {list(shape)} do not fit its {len(devices)} devices")
    if missing := set(range(count)).difference(devices):
        raise Error.at(None, f"device {min(missing)} of {count} is missing")
    if len(subgroups) > len(shape):
        raise Error.at(None, f"{list(shape)} has too few dimensions for its subgroups")
    return Tiling(subgroups, shape, devices)


def _on_device(device: int) -> TensorSharding:
    return TensorSharding(Mesh((), (device,)), ())


_PROTO_TYPES = ("replicated", "maximal", "tuple", "tiled", "manual", "unknown", "unreduced")
_NOT_A_PROTO = "it is neither text in braces nor a serialized OpSharding"


def _from_proto(data: bytes, depth: int = 0) -> list[HloSharding]:
    """The numbers are those of the fields of `OpSharding` in xla_data.proto."""
    try:
        fields = _proto_fields(data)
        numbers = defaultdict(tuple, {n: tuple(_varints(b"".join(fields[n]))) for n in _NUMERIC})
        (kind,) = [_PROTO_TYPES[number] for number in numbers[1] or (0,)]
        subgroups = tuple(_PROTO_TYPES[number] for number in numbers[8])
        records = [_proto_fields(record) for record in fields[7]]
    except (IndexError, ValueError):
        raise Error.at(None, _NOT_A_PROTO) from None
    if 14 in fields:
        raise Error.at(None, "a sharding by mesh is read only as text")
    if depth > MAX_NESTING:
        raise Error.at(None, f"its tuples nest deeper than the limit of {MAX_NESTING}")
    if kind == "tuple":
        return [member for part in fields[5] for member in _from_proto(part, depth + 1)]
    layout: Tiling | TensorSharding | None = None
    if kind == "maximal":
        layout = _on_device(sum(numbers[4]))
    elif kind == "tiled":
        subgroups = ("replicated",) if any(numbers[6]) else subgroups
        layout = _tiled(subgroups, numbers[3], numbers[4] or _iota(numbers[9], numbers[10]))
    elif kind != "unknown":
        layout = Tiling((kind,))
    for record in records:
        if record[1] == [b"sdy::reduction_op"] and isinstance(layout, Tiling):
            reduction = b"".join(record[2]).decode("latin-1").lower()
            if reduction not in REDUCTIONS:
                raise Error.at(None, f"the reduction '{reduction}' is not known")
            layout = layout._replace(reduction=reduction)
    group = f"shard_{'like' if any(numbers[13]) else 'as'} {sum(numbers[12])}"
    return [HloSharding(layout, group=group if any(numbers[11]) else None)]


_NUMERIC = (1, 3, 4, 6, 8, 9, 10, 11, 12, 13)


def _proto_fields(data: bytes) -> defaultdict[int, list[bytes]]:
    fields, at = defaultdict(list), 0
    while at < len(data):
        tag, start = _varint(data, at)
        size, at = _varint(data, start)
        if tag & 7 == 2:  # a length, and that many bytes
            start, at = at, at + size
        if tag & 7 not in (0, 2) or at > len(data) or not 0 < tag >> 3 < 32:
            raise ValueError
        fields[tag >> 3].append(data[start:at])
    return fields


def _varints(data: bytes) -> Iterator[int]:
    at = 0
    while at < len(data):
        number, at = _varint(data, at)
        yield number


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number that starts at `at`, and where it ends."""
    number = 0
    for index in range(10):
        number |= (data[at + index] & 0x7F) << 7 * index
        if data[at + index] < 0x80:
            return number, at + index + 1
    raise ValueError
