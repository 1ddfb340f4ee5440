"""Nothing should be slower than scikit-learn's equivalent by more than a millisecond."""

import time

import pytest
from corners import CASES

pytestmark = pytest.mark.filterwarnings("ignore")


def quickest(run):
    times = []
    while not times or (sum(times) < 0.3 and len(times) < 20):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


@pytest.mark.parametrize("name", CASES)
def test_beside_scikit_learn(benchmark, record, name):
    ours, theirs = CASES[name]("covey"), CASES[name]("sklearn")
    benchmark.pedantic(ours)  # compiles
    best = [float("inf")] * 2
    for _ in range(2):  # turn and turn about, unless the peer is far behind
        time.sleep(0.1)  # OpenMP threads spin for a while after a peer's call
        best = [
            min(so_far, quickest(run)) for so_far, run in zip(best, (ours, theirs), strict=True)
        ]
        if best[1] > 2 * best[0]:
            break
    figures = {
        "Call": name,
        "covey, ms": f"{1e3 * best[0]:.1f}",
        "Peer, ms": f"{1e3 * best[1]:.1f}",
    }
    title = (
        "Slower than scikit-learn" if best[0] > best[1] + 1e-3 else "Not slower than scikit-learn"
    )
    record(title, figures | {"Ratio": f"{best[1] / best[0]:.2f}x"})
