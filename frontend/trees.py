"""Trees: arrays nested in tuples, named tuples, lists, dicts and dataclasses. None is empty."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from meshir.frontend.places import fault

Path = tuple[Any, ...]
TreeT = TypeVar("TreeT")
Function = Callable[..., Any]  # a user's, from trees to a tree


class Structure:
    """A tree without its leaves. The entries of a dict count in the order of their keys."""

    def __init__(self, tree: object) -> None:
        self._kind, entries = _entries(tree)
        self._children = {key: Structure(child) for key, child in entries}
        self._written_order = list(tree) if isinstance(tree, dict) else []
        self.count: int = sum(c.count for c in self._children.values()) if self._kind else 1

    def build(self, leaves: Iterable[object]) -> Any:
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[object]) -> object:
        kind = self._kind
        if kind is None:
            return next(leaves)
        built = {key: child._build(leaves) for key, child in self._children.items()}
        if kind is dict:
            return {key: built[key] for key in self._written_order}
        if kind is type(None):
            return None
        if dataclasses.is_dataclass(kind):
            return _instance(kind, built)
        return kind(**built) if hasattr(kind, "_fields") else kind(built.values())

    def paths(self) -> list[Path]:
        """For each leaf, the keys and positions that lead to it."""
        if self._kind is None:
            return [()]
        return [(key, *rest) for key, child in self._children.items() for rest in child.paths()]

    def spread(self, prefix: object, what: str) -> list[Any]:
        """One entry per leaf, from a tree that may stop early: a leaf or None covers all below."""
        kind, entries = _entries(prefix)
        if kind is None or prefix is None:
            return [prefix] * self.count
        given = dict(entries)
        if self._kind is None and kind in (tuple, list) and len(given) == 1:
            return self.spread(given[0], what)
        if kind in (tuple, list) and self._kind is not dict and len(given) == len(self._children):
            given = dict(zip(self._children, given.values()))
        if self._kind is None or given.keys() != self._children.keys():
            raise fault(f"{what} is nested as {Structure(prefix)}, but the values as {self}")
        children = self._children.items()
        return [entry for key, child in children for entry in child.spread(given[key], what)]

    def accepts(self, other: Structure) -> bool:
        """Whether `other` is nested alike, but for lists in place of tuples and the reverse."""
        kinds, ours, theirs = {self._kind, other._kind}, self._children, other._children
        is_alike = (len(kinds) == 1 or kinds == {tuple, list}) and ours.keys() == theirs.keys()
        return is_alike and all(child.accepts(theirs[key]) for key, child in ours.items())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Structure):
            return NotImplemented
        return self._kind is other._kind and self._children == other._children

    def __str__(self) -> str:
        return repr(self.build([_Star()] * self.count))


def _instance(kind: Any, fields: dict[str, object]) -> object:
    """Made without `__init__`, whose checks may not expect tracers."""
    instance: object = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


class _Star:
    def __repr__(self) -> str:
        return "*"


def _entries(tree: object) -> tuple[Any, Iterable[tuple[Any, object]]]:
    """The kind of container, or None for a leaf, and its children under their keys."""
    if isinstance(tree, dict):
        try:
            keys = sorted(tree)
        except TypeError:
            keys = sorted(tree, key=repr)
        return dict, [(key, tree[key]) for key in keys]
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return type(tree), zip(tree._fields, tree)
    if isinstance(tree, tuple | list):
        return tuple if isinstance(tree, tuple) else list, enumerate(tree)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return type(tree), [(f.name, getattr(tree, f.name)) for f in dataclasses.fields(tree)]
    return type(None) if tree is None else None, ()


def leaves_of(tree: object) -> list[Any]:
    kind, entries = _entries(tree)
    return [tree] if kind is None else [leaf for _, child in entries for leaf in leaves_of(child)]


def flatten(tree: object) -> tuple[list[Any], Structure]:
    return leaves_of(tree), Structure(tree)


def map_leaves(function: Function, tree: TreeT) -> TreeT:
    return rebuilt(tree, [function(leaf) for leaf in leaves_of(tree)])


def rebuilt(model: TreeT, leaves: Iterable[object]) -> TreeT:
    """A tree like `model`, with other leaves."""
    tree: TreeT = Structure(model).build(leaves)
    return tree


def per_argument(prefix: object, arguments: Sequence[object]) -> object:
    """A tree over the arguments. That of a single argument may come without a tuple around it."""
    if len(arguments) != 1 or isinstance(prefix, tuple):
        return prefix
    return prefix if isinstance(prefix, list) and len(prefix) == 1 else (prefix,)


def spell_path(root: str, path: Path) -> str:
    """`carry[0]['w']`."""
    return root + "".join(f"[{key!r}]" for key in path)
