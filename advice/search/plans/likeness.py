"""Like layers get like shardings: sites that the structure cannot tell apart become one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from meshir.advice.search.plans.sites import Site
from meshir.advice.search.plans.terms import Term

_MOST_SITES = 600  # beyond which sites that differ only far away are merged too
_MOST_ROUNDS = 24


def numbered(terms: Sequence[Term]) -> dict[Site, int]:
    """Colour refinement: two sites share a number while their terms and neighbours do."""
    kinds = _numbers((term.form, term.times) for term in terms)
    around: dict[Site, list[tuple[int, int, Site]]] = {}
    for kind, term in zip(kinds, terms):
        for role, site in enumerate(term.sites):
            around.setdefault(site, []).append((kind, role, term.sites[-1 - role]))
    colours = dict(zip(around, _numbers(site.domain for site in around)))
    for done in range(_MOST_ROUNDS):
        finer = _numbers(
            (colours[site], frozenset(Counter((k, r, colours[o]) for k, r, o in links).items()))
            for site, links in around.items()
        )
        count = len(set(finer))
        if count == len(set(colours.values())) or (done and count > _MOST_SITES):
            break
        colours = dict(zip(around, finer))
    return colours


def _numbers(keys: Iterable[Hashable]) -> list[int]:
    seen: dict[Hashable, int] = {}
    return [seen.setdefault(key, len(seen)) for key in keys]
