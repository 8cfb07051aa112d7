"""`Pass` and `Pipeline`, with their typed options and the analyses they require."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Generic, Literal, TypeVar, dataclass_transform, get_args

from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.passes.analysis import Analyses

RootT = TypeVar("RootT", bound=Operation)
PASS_CLASSES: dict[str, type[Pass[Any]]] = {}  # those defined so far; see registry.py


class Option:
    def __init__(
        self, default: Any, help: str, choices: Sequence[str], parse: Callable[[str], Any] | None
    ) -> None:
        self.default = default
        self.help = help
        self.choices = choices
        self.parse = parse

    def usage(self, key: str) -> str:
        """`my-option=default`, followed by the other choices if there is a fixed set."""
        others = (choice for choice in self.choices if choice != self.default)
        return "|".join([self.spelled(key, self.default), *others])

    @staticmethod
    def spelled(key: str, value: Any) -> str:
        """`my-option=value`, as a pipeline has it."""
        if isinstance(value, tuple):
            value = ",".join(value)
        elif isinstance(value, bool):
            value = str(value).lower()
        return f"{key.replace('_', '-')}={'' if value is None else value}"


def option(
    *,
    default: Any,
    help: str,
    choices: Sequence[str] = (),
    parse: Callable[[str], Any] | None = None,
) -> Any:
    """A setting, written `my-option=value` in a pipeline.

    Text becomes the type of `default`: a bool, int, float, str, or a tuple of strings written
    with commas. For anything else give `parse`, which raises ValueError with what it expects.
    """
    return Option(default, help, choices, parse)


class _Requirement:
    def __init__(self, analysis: type) -> None:
        self.analysis = analysis

    def __get__(self, owner: Pass[Any] | None, cls: type) -> Any:
        return self if owner is None else owner.analyses.get(self.analysis)


def requires(analysis: type, *, init: Literal[False] = False) -> Any:
    """A field that reads as the analysis of the module being run on."""
    return _Requirement(analysis)


class _PassBase:
    analyses: Analyses
    has_changed: bool  # in its last run
    statistics: Counter[str]  # what the pass did, for --mlir-pass-statistics


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(option, requires))
class Pass(_PassBase, Generic[RootT]):
    """`class Cse(Pass[Func], name="cse", preserves=(SymbolTable,))` runs on every function.

    The first line of the docstring is its help. If it changes anything, the analyses not in
    `preserves` are dropped. A pass without a name can only be used from Python.
    """

    name: ClassVar[str]
    root: ClassVar[type[Operation]]
    preserves: ClassVar[tuple[type, ...]] = ()
    options: ClassVar[dict[str, Option]] = {}

    def __init_subclass__(cls, *, name: str = "", preserves: tuple[type, ...] = ()) -> None:
        super().__init_subclass__()
        for base in vars(cls).get("__orig_bases__", ()):
            for argument in get_args(base):
                if isinstance(argument, type):
                    cls.root = argument
        own = {key: found for key, found in vars(cls).items() if isinstance(found, Option)}
        cls.options = {**cls.options, **own}
        cls.preserves = preserves or cls.preserves
        cls.name = name or cls.__name__
        if name:
            PASS_CLASSES[name] = cls

    def __init__(self, **settings: Any) -> None:
        if unknown := settings.keys() - self.options.keys():
            raise TypeError(f"{type(self).__name__} has no option '{min(unknown)}'")
        for key, declared in self.options.items():
            setattr(self, key, settings.get(key, declared.default))
        self.statistics = Counter()

    def run(self, root: RootT, rewriter: Rewriter) -> None:
        raise NotImplementedError

    @classmethod
    def summary(cls) -> str:
        return (cls.__doc__ or "").strip().partition("\n")[0]


class Pipeline(Pass[Operation]):
    """A pass that is a sequence of other passes."""

    def passes(self) -> Iterable[Pass[Any]]:
        raise NotImplementedError
