"""Direct float64 answers, written for clarity and sharing no code with covey."""

import numpy as np

EARTH_RADIUS_KM = 6371.0088


def distances(X, Y, metric="euclidean", p=2, w=None):
    X, Y = np.asarray(X, np.float64), np.asarray(Y, np.float64)
    w = np.ones(X.shape[1]) if w is None else np.asarray(w, np.float64)
    return np.array([_from_row(x, Y, metric, p, w) for x in X])


def _from_row(x, Y, metric, p, w):
    gap = np.abs(x - Y)
    match metric:
        case "sqeuclidean":
            return (w * gap**2).sum(1)
        case "euclidean":
            return np.sqrt((w * gap**2).sum(1))
        case "manhattan":
            return (w * gap).sum(1)
        case "chebyshev":
            return gap[:, w > 0].max(1)
        case "minkowski":
            return (w * gap**p).sum(1) ** (1 / p)
        case "hamming":
            return (w * (gap > 0)).sum(1) / w.sum()
        case "cosine":
            return _cosine(x, Y, w)
        case "haversine":
            return _great_circle(x, Y, 1)
        case "haversine_km":
            return EARTH_RADIUS_KM * _great_circle(x, Y, np.pi / 180)


def _cosine(x, Y, w):
    """Half the squared chord, in extended precision where the machine has it."""
    rows = np.vstack([x, Y]).astype(np.longdouble)
    norms = np.sqrt((w * rows**2).sum(1))
    units = rows / np.where(norms > 0, norms, 1)[:, None]
    half = ((w * (units[0] - units[1:]) ** 2).sum(1) / 2).astype(np.float64)
    return np.where((norms[0] > 0) == (norms[1:] > 0), np.where(half < 1e-30, 0, half), 1)


def _great_circle(x, Y, radians):
    lat, lon = ((x - Y).astype(np.longdouble) * radians).T
    cosines = np.cos(np.longdouble(x[0]) * radians) * np.cos(
        Y[:, 0].astype(np.longdouble) * radians
    )
    half_chord = np.sqrt(np.sin(lat / 2) ** 2 + cosines * np.sin(lon / 2) ** 2)
    return 2 * np.arcsin(np.minimum(half_chord, 1)).astype(np.float64)


def nearest(D, k):
    order = np.argsort(D, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(D, order, axis=1), order


def swap_costs(D, medoids):
    """By trying every swap."""
    total = D[:, medoids].min(1).sum()
    costs = np.empty((len(medoids), len(D)))
    for slot in range(len(medoids)):
        others = D[:, np.delete(medoids, slot)].min(1, initial=np.inf)
        costs[slot] = np.minimum(D, others[:, None]).sum(0) - total
    return costs


def lloyd(X, centers, iterations, weights=None):
    X, centers = np.asarray(X, np.float64), np.array(centers, np.float64)
    weights = np.ones(len(X)) if weights is None else weights
    for _ in range(iterations):
        labels = distances(centers, X, "sqeuclidean").argmin(0)
        for label in range(len(centers)):
            centers[label] = np.average(X[labels == label], 0, weights[labels == label])
    return centers


def assert_close(actual, expected):
    """The contract's relative error. Zeros must be exact."""
    rtol = 1e-5 if actual.dtype == np.float32 else 1e-12
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=0)


def assert_neighbors(found, D, *, exact_ties=True):
    """Without `exact_ties`, distances that differ by rounding alone may come in either order."""
    found_distances, indices = found
    expected_distances, expected = nearest(D, indices.shape[1])
    assert_close(found_distances, expected_distances)
    if exact_ties:
        np.testing.assert_array_equal(indices, expected)
    else:
        chosen = np.take_along_axis(D, indices, axis=1)
        np.testing.assert_allclose(chosen, expected_distances, rtol=1e-13, atol=0)
        assert (np.diff(np.sort(indices), axis=1) > 0).all()
