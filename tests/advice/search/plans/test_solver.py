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
