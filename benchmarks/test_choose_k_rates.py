"""How often `choose_k` sees clusters in noise, and how often it counts real ones right."""

import numpy as np
import pandas as pd
import pytest
from support.data import REFERENCE

from covey.cluster import choose_k

TRIALS = 40
NOISE = {
    "uniform": lambda rng, shape: rng.uniform(size=shape),
    "normal": lambda rng, shape: rng.normal(size=shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "mixed exponential": lambda rng, shape: (
        rng.exponential(size=shape) @ rng.normal(size=(shape[1],) * 2)
    ),
}


@pytest.mark.parametrize("kind", NOISE)
def test_false_alarms(benchmark, record, kind):
    def count():
        rng = np.random.default_rng(0)
        shapes = zip(
            rng.choice([100, 500, 2000], TRIALS), rng.choice([1, 2, 4, 10], TRIALS), strict=True
        )
        return sum(choose_k(NOISE[kind](rng, shape)).k > 1 for shape in shapes)

    record(
        "choose_k on noise", {"Noise": kind, "k > 1": f"{benchmark.pedantic(count)} of {TRIALS}"}
    )


@pytest.mark.parametrize(
    "path", sorted(REFERENCE.parent.glob("**/[fs][ci]p[su]_*.csv")), ids=lambda p: p.stem
)
def test_hits(benchmark, record, path):
    table = pd.read_csv(path)
    truth = table.pop("label").nunique()
    choice = benchmark.pedantic(choose_k, (table, 10 if truth < 10 else 40))
    record(
        "choose_k on labelled shapes", {"Data": path.stem, "Authors' k": truth, "Found": choice.k}
    )
