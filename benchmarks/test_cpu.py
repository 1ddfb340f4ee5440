"""covey beside its peers on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from measure import installed, peak_megabytes, timed
from workloads import LARGE_JOBS, ROWS, planted_rules, run_row

from covey.rules import RIPPER

ROUNDS = 4
pytestmark = pytest.mark.filterwarnings("ignore")  # peers warn of this and that


@pytest.mark.parametrize("name", ROWS)
def test_beside_peers(benchmark, record, name):
    row = ROWS[name]
    data, peers = row.data(), {peer: run for peer, run in row.peers.items() if installed(peer)}
    if not peers:
        pytest.skip("no peer is installed")
    seconds, agreement, ours = {}, {}, row.covey(*data)

    def time_peers():
        """Turn and turn about, so that a noisy spell falls on all. The far slower drop out."""
        for peer, run in peers.items():
            if seconds.get(peer, 0) <= 3 * min(seconds.values(), default=0):
                elapsed, theirs = timed(run, *data)
                seconds[peer] = min(elapsed, seconds.get(peer, elapsed))
                agreement[peer] = row.agreement(ours, theirs)
        timed(int)

    benchmark.pedantic(lambda: row.covey(*data), setup=time_peers, rounds=ROUNDS)
    best, fastest = benchmark.stats["min"], min(seconds, key=seconds.get)
    figures = {
        "Row": name,
        "covey, s": f"{best:.2f}",
        "Fastest peer, s": f"{fastest} {seconds[fastest]:.2f}",
        "Ratio": f"{seconds[fastest] / best:.1f}x",
        "Agreement": agreement[fastest],
        "Peak MB, covey": peak_megabytes(run_row, name),
        "Peak MB, peer": peak_megabytes(run_row, name, fastest),
    }
    record("CPU, beside peers", figures)


@pytest.mark.parametrize("job", LARGE_JOBS)
def test_large_jobs(benchmark, record, job):
    peak = benchmark.pedantic(peak_megabytes, [LARGE_JOBS[job]])
    record("Whole processes", {"Job": job, "Result": f"{benchmark.stats['min']:.1f} s, {peak} MB"})


def test_start_up(benchmark, record, tmp_path):
    penguins = Path(__file__).parents[1] / "examples" / "penguins.csv"
    command = [sys.executable, "-m", "covey", "cluster", penguins, "-k3", "-o", tmp_path / "o.csv"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}

    def run():
        subprocess.run(command, env=environment, check=True, capture_output=True)

    first, _ = timed(run)
    benchmark.pedantic(run, rounds=ROUNDS)
    result = f"{first:.1f} s the first time, then {benchmark.stats['min']:.1f} s"
    record("Whole processes", {"Job": "`covey cluster` on the penguins", "Result": result})


def test_ripper_beside_wittgenstein(benchmark, record):
    """The peer takes minutes, so it runs once."""
    peer = pytest.importorskip("wittgenstein").RIPPER(random_state=0)
    (X, y), held_out = planted_rules(100_000, 0), planted_rules(20_000, 1)
    seconds, _ = timed(peer.fit, X, y)
    ours = benchmark.pedantic(RIPPER().fit, (X, y), rounds=ROUNDS, warmup_rounds=1)
    result = (
        f"{benchmark.stats['min']:.2f} s, {len(ours.rules_)} rules, "
        f"{ours.score(*held_out):.1%} right; "
        f"wittgenstein {seconds:.0f} s, {len(peer.ruleset_)} rules, {peer.score(*held_out):.1%}"
    )
    record("Whole processes", {"Job": "`RIPPER` on 100,000 x 10, mixed", "Result": result})
