import itertools

import numpy as np
import pytest

from meshir.advice.search.plans.solver import Clock, Table, score, solve


@pytest.mark.parametrize("seed", range(30))
def test_it_finds_what_trying_everything_finds(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(1, 4, 5).tolist()
    pairs = [pair for pair in itertools.combinations(range(5), 2) if random.random() < 0.5]
    tables, spans = [], []
    for sites in [*((site,) for site in range(5)), *pairs]:
        shape = [counts[site] for site in sites]
        tables.append(Table(sites, random.random(shape), 0.5 * random.random(shape)))
        spans.append([(start := int(random.integers(4)), start + int(random.integers(1, 4)))])

    def scored(choice):
        time, curve = 0, np.zeros(8)
        for table, [(start, end)] in zip(tables, spans):
            cell = tuple(choice[site] for site in table.sites)
            time += table.time[cell]
            curve[start:end] += table.memory[cell]
        return score(time, curve.max())

    least = min(map(scored, itertools.product(*map(range, counts))))
    assert scored(solve(counts, tables, Clock(spans))) == pytest.approx(least, abs=1e-3)


def test_a_branch_that_cannot_fit_does_not_use_up_the_search():
    """A mix of the large tensor's two layouts fits, but with the likelier of them nothing does."""
    random = np.random.default_rng(0)
    large = Table((0,), np.array([0.0, 0.3]), np.array([0.9, 0.1]))
    sizes = random.uniform(0.005, 0.007, 40)
    small = [
        Table((1 + at,), np.array([0.0, 100 * size]), np.array([size, 0.0]))
        for at, size in enumerate(sizes)
    ]
    assert solve([2] * 41, [large, *small], Clock([[(0, 1)]] * 41))[0] == 1
