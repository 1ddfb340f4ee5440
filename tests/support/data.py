"""Seeded data, much of it built to defeat a screen."""

from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
PENGUINS = ROOT / "examples" / "penguins.csv"
REFERENCE = ROOT.parent / "shared" / "reference"

METRICS = {
    "euclidean": {},
    "sqeuclidean": {},
    "manhattan": {},
    "chebyshev": {},
    "minkowski": {"p": 3},
    "cosine": {},
    "hamming": {},
    "haversine": {},
    "haversine_km": {},
}


def rows_for(metric, rng, n, d=5, dtype=np.float64):
    if metric.startswith("haversine"):
        degrees = rng.uniform([-90, -180], [90, 180], (n, 2))
        return (degrees if metric == "haversine_km" else np.radians(degrees)).astype(dtype)
    if metric == "hamming":
        return rng.integers(0, 3, (n, d)).astype(dtype)
    return rng.normal(size=(n, d)).astype(dtype)


def blobs(rng, n, d=2, centers=4, spread=8.0):
    middles = rng.uniform(-spread, spread, (centers, d))
    return middles[rng.integers(centers, size=n)] + rng.normal(size=(n, d))


def _shell(rng, n, d):
    """Rows at nearly one distance from a tight core, closer together than any screen can see."""
    directions = rng.normal(size=(n, d))
    X = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    X *= 1 + rng.uniform(0, 10.0 ** rng.integers(-9, -2), (n, 1))
    X[::4] *= 1e-9
    return X


def _lattice(rng, n, d):
    """Near-ties everywhere, broken by a nudge that rounding erases."""
    return rng.integers(-2, 3, (n, d)) + rng.normal(size=(n, d)) * 10.0 ** rng.integers(-9, -3)


def _aligned_errors(rng, n, d):
    """Rows along one diagonal, so that the rounding errors of all columns add up."""
    return np.repeat(rng.integers(-40, 40, (n, 1)) + rng.normal(size=(n, 1)) * 1e-3, d, axis=1)


def _outliers(rng, n, d):
    X = rng.normal(size=(n, d))
    X[rng.integers(n, size=3)] *= 10.0 ** rng.integers(1, 12, (3, 1))
    return X


def _zero_rows(rng, n, d):
    return rng.normal(size=(n, d)) * (rng.random((n, 1)) < 0.9)


HARD = {
    "noise": lambda rng, n, d: rng.normal(size=(n, d)),
    "offset": lambda rng, n, d: rng.uniform(0, 200, (n, d)) + 5.4e6,
    "far clusters": lambda rng, n, d: blobs(rng, n, d, spread=1e6),
    "huge column": lambda rng, n, d: np.c_[rng.integers(3, size=n) * 1e7, rng.normal(size=(n, d))],
    "heavy tail": lambda rng, n, d: rng.lognormal(0, 3, (n, d)),
    "all sizes": lambda rng, n, d: np.exp(rng.normal(0, 0.5, (n, d)) + rng.normal(0, 4, (n, 1))),
    "duplicates": lambda rng, n, d: rng.normal(size=(7, d))[rng.integers(7, size=n)],
    "integers": lambda rng, n, d: rng.integers(0, 3, (n, d)).astype(float),
    "sorted": lambda rng, n, d: np.cumsum(rng.random((n, d)), axis=0),
    "tiny": lambda rng, n, d: rng.normal(size=(n, d)) * 1e-15,
    "huge": lambda rng, n, d: rng.normal(size=(n, d)) * 1e15,
    "shell": _shell,
    "lattice": _lattice,
    "aligned errors": _aligned_errors,
    "outliers": _outliers,
    "zero rows": _zero_rows,
}
