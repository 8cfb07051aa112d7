"""Ops of dialects that meshir does not know. They are carried along, and assumed to do anything."""

from __future__ import annotations

from weakref import WeakValueDictionary

from meshir.ir.operation import Operation

# Where the `<{...}>` of such an op is kept among its attributes. No identifier can clash with it.
PROPERTIES = "<properties>"

_classes: WeakValueDictionary[str, type[UnregisteredOp]] = WeakValueDictionary()


class UnregisteredOp(Operation, abstract=True):
    __slots__ = ()
    is_registered = False
    single_block = False

    def infer(self) -> None:
        return None


def unregistered_op(name: str) -> type[UnregisteredOp]:
    """One class per name, so that an op's class identifies it as it does for known ops."""
    cls = _classes.get(name)
    if cls is None:
        members = {"__slots__": (), "name": name}
        cls = _classes[name] = type("UnregisteredOp", (UnregisteredOp,), members, abstract=True)
    return cls
