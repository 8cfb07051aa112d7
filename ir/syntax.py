"""The language of `Operation.syntax`, from which both the parser and the printer work.

    `word`, `(`                    a keyword or punctuation; `` removes a space and ` ` adds one
    $name                          an operand, attribute or region field
    type($name)                    its types; also type(operands) and type(results)
    functional-type(a, b)          `(types of a) -> types of b`
    attr-dict                      the attributes written nowhere else; or attr-dict-with-keyword
    ( ... $name^ ... )?            written only if the element marked ^ is present
    custom<Name>                   a `Directive` of the op's dialect

Operand types that the syntax leaves out are those of the values; result types are inferred.
A reader may also leave out a `:` and the types after it, or write only `-> results` for them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from meshir.ir.attributes import NO_ATTRIBUTES, Attribute, Dictionary
from meshir.ir.blocks import Region
from meshir.ir.diagnostics import Error
from meshir.ir.fields import AttributeField, Field
from meshir.ir.locations import Location, TextLocation
from meshir.ir.types import Type
from meshir.ir.values import Value

if TYPE_CHECKING:
    from meshir.ir.layout import Scope
    from meshir.ir.operation import Operation


class ValueName(NamedTuple):
    """A `%name` in the text, without the `%`: the value of the terminal VALUE."""

    name: str
    location: TextLocation


class Argument(NamedTuple):
    """`%x: tensor<f32> {attributes} loc(...)`: the value of the rule `argument`.

    Without a type, it has that of the value `like`, or else its op's `default_argument_types`.
    """

    value: ValueName
    type: Type | None
    attributes: Dictionary = NO_ATTRIBUTES
    like: ValueName | None = None


class OmittedTypes(NamedTuple):
    """Nothing, or `-> results`, in place of an op's types: the value of `omitted_types`."""

    results: Sequence[Type] | None
    location: TextLocation  # of the arrow, or else of the next token


class ShortForm(NamedTuple):
    rule: str
    usage: str  # a sketch of what follows the op's name


class Expansion(NamedTuple):
    """The value of the rule of a `ShortForm`."""

    build: Callable[..., Sequence[Value] | Operation]
    children: Sequence[Any]


class Site(Protocol):
    """What the parser knows of the place where an op stands."""

    def value(self, name: ValueName) -> Value: ...

    def scope(self) -> Scope | None:
        """The mesh and the manual axes, inside a manual computation."""
        ...


class StructField(NamedTuple):
    """`name = value`: the value of the rule `struct_field`."""

    name: str
    value: Attribute
    location: Location


class RegionHeader:
    """A rule whose action returns one of these gives its `arguments` to the regions after it."""

    is_short = False  # then `return` is that of the op's dialect

    def __init__(self, arguments: Sequence[Argument]) -> None:
        self.arguments = arguments


class Draft:
    """The parts of an op, as far as they have been read. Operands go in the order of the fields."""

    omitted: OmittedTypes | None = None
    # For the parser alone.
    is_short = False
    is_expanded = False
    is_lost = False  # a type that it needs is unknown, because of a fault already reported
    read_so_far: Sequence[Any] = ()

    def __init__(self, cls: type[Operation], location: TextLocation, site: Site) -> None:
        self.cls = cls
        self.location = location
        self.site = site
        self.operands: list[ValueName] = []
        self.operand_types: Sequence[Type] | None = None
        self.result_types: Sequence[Type] | None = None
        self.attributes: dict[str, Attribute] = {}
        self.regions: list[Region] = []

    def omit(self, types: OmittedTypes) -> None:
        self.omitted, self.result_types = types, types.results

    def error(self, message: str) -> Error:
        return Error.at(self.location, f"'{self.cls.name}' op " + message)

    def set(self, **values: Any) -> None:
        """Store attribute fields from their Python values, even defaults. None stores nothing."""
        for name, value in values.items():
            field = self.cls.layout.fields[name]
            assert isinstance(field, AttributeField)
            if value is not None:
                self.attributes[field.key] = field.kind.wrap(value)


class OpPrinter(Protocol):
    """What a directive may ask of the printer. Everything is returned as text."""

    def value(self, value: Value) -> str: ...

    def values(self, values: Iterable[Value]) -> str: ...

    def argument(self, argument: Value, attributes: Dictionary = NO_ATTRIBUTES) -> str:
        """`%x: tensor<f32> {attributes}`, and the location if those are being printed."""
        ...

    def region(self, region: Region, arguments: bool = True) -> str:
        """`{ ... }`. Without `arguments`, the entry block's label is left out."""
        ...

    def newline(self) -> str:
        """A line break, and the indent of the op."""
        ...


class Directive:
    """A piece of syntax in code. It is read by the Lark rule with its name in snake case.

    An editor shows the example in backquotes with which a comment just above that rule starts.
    """

    # The attributes that it writes, which `attr-dict` then leaves out.
    attributes: ClassVar[Collection[str]] = ()
    is_types: ClassVar[bool] = False  # it writes only types, so that it may be left out
    opens_region: ClassVar[bool] = False  # whose ops and arguments may depend on what comes before

    def read(self, draft: Draft, parsed: Any) -> None:
        """Put the rule's value into the draft. Raise `Error.at(None, ...)` if it makes no sense."""
        raise NotImplementedError

    def write(self, op: Any, printer: OpPrinter) -> str:
        """The text, or "" for none. A space goes before it unless it starts with `,` or a space."""
        raise NotImplementedError


class Literal(NamedTuple):
    text: str


class Variable(NamedTuple):
    field: Field


class Types(NamedTuple):
    """`subject` is an operand or result field, "operands" or "results"."""

    subject: Field | str


class FunctionalType(NamedTuple):
    inputs: Field | str
    outputs: Field | str


class AttrDict(NamedTuple):
    with_keyword: bool


class Custom(NamedTuple):
    directive: Directive


class Group(NamedTuple):
    elements: tuple[Element, ...]
    anchor: Element


Element = Literal | Variable | Types | FunctionalType | AttrDict | Custom | Group
_PIECE = re.compile(r"`[^`]*`|[\w-]+\([^)]*\)|custom<\w+>|\$?[\w-]+|\)\?|\S")


class Syntax:
    """An op's `syntax`, compiled."""

    def __init__(self, cls: type[Operation]) -> None:
        try:
            self.elements = _sequence(cls, iter(_PIECE.findall(cls.syntax or "")))[0]
        except (KeyError, IndexError) as unknown:
            raise TypeError(f"the syntax of {cls.name} is wrong at {unknown}") from None
        self.slots = list(_slots(self.elements))  # the elements that stand for a part of the op
        self.types = _type_run(self.elements)  # what may be left out, from the `:` on
        typed = list(_slots(self.types))
        first = next((i for i, slot in enumerate(self.slots) if typed and slot is typed[0]), 0)
        self.type_slots = range(first, first + len(typed))
        if sum(map(_is_types, self.slots)) > len(typed):
            self.types, self.type_slots = (), range(0)
        self.written_attributes: set[str] = set()  # those that `attr-dict` leaves out
        for slot in self.slots:
            match slot:
                case Variable(AttributeField(key=key)):
                    self.written_attributes.add(key)
                case Custom(directive):
                    self.written_attributes.update(directive.attributes)


_compiled: dict[type[Operation], Syntax] = {}


def syntax_of(cls: type[Operation]) -> Syntax:
    if cls not in _compiled:
        _compiled[cls] = Syntax(cls)
    return _compiled[cls]


def _slots(elements: Iterable[Element]) -> Iterator[Element]:
    for element in elements:
        if isinstance(element, Group):
            yield from _slots(element.elements)
        elif not isinstance(element, Literal):
            yield element


def _is_types(element: Element) -> bool:
    if isinstance(element, Custom):
        return element.directive.is_types
    return isinstance(element, Types | FunctionalType)


def _type_run(elements: Sequence[Element]) -> Sequence[Element]:
    for start, element in enumerate(elements):
        if isinstance(element, Group) and (run := _type_run(element.elements)):
            return run
        if element == Literal(":"):
            run = list(takewhile(_belongs_to_types, elements[start:]))
            while run and not _is_types(run[-1]) and run[-1] != Literal(")"):
                run.pop()
            if any(map(_is_types, run)):
                return run
    return ()


def _belongs_to_types(element: Element) -> bool:
    return isinstance(element, Literal) or _is_types(element)


def _sequence(
    cls: type[Operation], pieces: Iterator[str]
) -> tuple[tuple[Element, ...], list[Element]]:
    """The elements up to the end of the group, and those among them that are marked `^`."""
    elements: list[Element] = []
    anchors: list[Element] = []
    for piece in pieces:
        if piece == ")?":
            break
        if piece == "^":
            anchors.append(elements[-1])
        elif piece == "(":
            inner, marked = _sequence(cls, pieces)
            elements.append(Group(inner, marked[0]))
        else:
            elements.append(_element(cls, piece))
    return tuple(elements), anchors


def _element(cls: type[Operation], piece: str) -> Element:
    def subject(name: str) -> Field | str:
        return name if name in ("operands", "results") else cls.layout.fields[name[1:]]

    if piece[0] == "`":
        return Literal(piece[1:-1])
    if piece[0] == "$":
        return Variable(cls.layout.fields[piece[1:]])
    match re.split(r"[(<,]\s*", piece.rstrip(")>")):
        case ["attr-dict" | "attr-dict-with-keyword"]:
            return AttrDict(piece != "attr-dict")
        case ["type", name]:
            return Types(subject(name))
        case ["functional-type", inputs, outputs]:
            return FunctionalType(subject(inputs), subject(outputs))
        case ["custom", name]:
            return Custom(cls.dialect.directives[name])
    raise KeyError(piece)
