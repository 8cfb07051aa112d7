"""Immutable records that exist once per value, so that equality is identity."""

from __future__ import annotations

from _thread import RLock
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform
from weakref import ref

T = TypeVar("T")
Fields = tuple[Any, ...]


class _Entry(ref[Any]):
    __slots__ = ("fields",)
    fields: Fields


class _Table:
    """The live records of one class. A `WeakValueDictionary` would take three times as long."""

    def __init__(self) -> None:
        self.entries: dict[Fields, _Entry] = {}
        self._lock = RLock()
        self._on_death = self._forget  # one bound method for all entries

    def add(self, fields: Fields, record: T) -> T:
        """Gives `record`, or its twin if another thread was quicker."""
        entry = _Entry(record, self._on_death)
        entry.fields = fields
        if self.entries.setdefault(fields, entry) is entry:  # atomic, so it needs no lock
            return record
        with self._lock:
            first: T | None = self.entries.setdefault(fields, entry)()
            if first is not None:
                return first
            self.entries[fields] = entry
        return record

    def _forget(self, entry: _Entry) -> None:
        with self._lock:
            if self.entries.get(entry.fields) is entry:
                del self.entries[entry.fields]


@dataclass_transform(eq_default=False, frozen_default=True)
class Interned:
    """Fields are declared as in a dataclass. They must be hashable, and never floats.

    Floats are out because `0.0 == -0.0` and `nan != nan`: store their bits.
    """

    __match_args__: ClassVar[tuple[str, ...]] = ()
    _table: ClassVar[_Table]

    def __init_subclass__(cls) -> None:
        declared = (
            name for name, kind in cls.__annotations__.items() if "ClassVar" not in str(kind)
        )
        setattr(cls, "__match_args__", (*cls.__match_args__, *declared))  # noqa: B010
        cls._table = _Table()

    def __new__(cls, *values: Any, **named: Any) -> Self:
        if named or len(values) != len(cls.__match_args__):
            values = cls._bind(values, named)
        entry = cls._table.entries.get(values)
        known: Self | None = None if entry is None else entry()
        if known is not None:
            return known
        created = object.__new__(cls)
        created.__dict__.update(zip(cls.__match_args__, values))
        return cls._table.add(values, created)

    @classmethod
    def _bind(cls, values: Fields, named: dict[str, Any]) -> Fields:
        try:
            for name in cls.__match_args__[len(values) :]:
                values += (named.pop(name) if name in named else getattr(cls, name),)
        except AttributeError as missing:
            raise TypeError(f"{cls.__name__}() needs a value for '{missing.name}'") from None
        if named or len(values) > len(cls.__match_args__):
            raise TypeError(f"{cls.__name__}() takes only {', '.join(cls.__match_args__)}")
        return values

    @classmethod
    def field_names(cls) -> tuple[str, ...]:
        return cls.__match_args__

    def field_values(self) -> Fields:
        return tuple(map(self.__dict__.__getitem__, self.__match_args__))

    def replace(self, **changes: Any) -> Self:
        """The record that differs from this one in the given fields."""
        values = [changes.pop(name, self.__dict__[name]) for name in self.__match_args__]
        return type(self)(*values, **changes)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable; use replace({name}=...)")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.field_values()

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.field_values()!r}"


class Spelled(Interned):
    """An interned record with a spelling in MLIR text, which is worked out once."""

    def spell(self) -> str:
        raise NotImplementedError

    def __str__(self) -> str:
        text: str | None = self.__dict__.get("_text")
        if text is None:
            text = self.__dict__["_text"] = self.spell()
        return text

    def __repr__(self) -> str:
        return str(self)
