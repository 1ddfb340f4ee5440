"""The GPU kernels compile for each supported chip, and are launched as CuPy expects."""

import importlib
import inspect
import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import backends
from support.data import METRICS, ROOT, blobs, rows_for

from covey._backend.devices import why_no_gpu
from covey.cluster import DBSCAN, KMeans, KMedoids, _linkage, _reciprocal, linkage
from covey.kernels import _encoding, _savings, assign, knn, pairwise_distances, uniforms_at
from covey.metrics import silhouette_score
from covey.neighbors import NearestNeighbors
from covey.svm import SVC

pytest.importorskip("triton")
launch = importlib.import_module("covey.kernels._gpu.launch")

SHARED_MEMORY_KB = {80: 163, 89: 99, 90: 227, 120: 99}


def use_every_kernel(on, sizes=(160, 20)):
    """Every reducer on each kind of tile, and every formula."""
    rng, (n, m) = np.random.default_rng(0), sizes
    for columns, metric in ((128, "euclidean"), (130, "cosine"), (3, "manhattan")):
        X = on(rng.normal(size=(n, columns)), "f4")
        knn(X[:m, :], X, 2, metric=metric)
        assign(X, on(np.resize(on.get(X)[: m - 1], (m, columns))), metric=metric)  # with a tie
    X = on(rng.normal(size=(n, 3)), "f4")
    assign(X, on(np.zeros((m, 3))))
    knn(X[:2, :], X, 2)
    pairwise_distances(X, X)
    NearestNeighbors().fit(X).radius_neighbors(X[:3, :], 1.0)
    KMeans(2, max_iter=1, random_state=0).fit(X, sample_weight=np.ones(n))
    KMedoids(2, max_iter=0, random_state=0).fit(X)
    for metric in ("euclidean", "manhattan"):
        KMedoids(1, metric, random_state=0).fit(X)
    DBSCAN(0.7).fit(X)
    pairwise_distances(X[:m, :], metric="gower")
    for kernel in ("linear", "rbf"):
        SVC(kernel=kernel).fit(X[:m, :], np.arange(m) % 2)
    with mock.patch.object(_linkage, "_ROWS_FOR_ROUNDS", 0):
        linkage(X[:40, :], "average")
    wide = on(rng.normal(size=(n, 12)), "f4")
    DBSCAN(3.0).fit(wide)
    with mock.patch("covey.kernels._gpu.walks._LINKS_PER_ROW", 0):  # too many links to list
        DBSCAN(2.0).fit(X[:m, :])
    linkage(wide[:70, :], "single")
    linkage(wide[:m, :], "single", "hamming")
    with mock.patch.object(_reciprocal, "_WORK_FOR_ROUNDS", 999):
        linkage(wide[:m, :], "ward")
    with mock.patch("covey.kernels._gpu.cells._LEAST_CENTERS", 0):
        rows = on(blobs(np.random.default_rng(0), 600, 12), "f4")  # the same rows move each time
        with mock.patch("covey.kernels._gpu.cells._WORTH", 0):
            KMeans(3, init=rows[:3, :], max_iter=3).fit(rows)
    silhouette_score(X, np.arange(n) % 2)
    uniforms_at(on.place, 0, 0, n)
    with backends.screening(on):
        pairwise_distances(on(rng.normal(size=(32, 24))))
    with mock.patch.object(_encoding, "_ROWS_FOR_A_TREE", 0):
        knn(X[:m, :], X, 5)
    for metric, options in {**METRICS, "precomputed": {}, "minkowski": {"p": 1.5}}.items():
        weights = {} if metric.startswith(("haversine", "precomputed")) else {"w": np.ones(5)}
        rows = np.abs(rows_for(metric, rng, 5))
        pairwise_distances(on(rows), metric=metric, **options, **weights)


def launches(**options):
    with (
        backends.activate("interpreter" if why_no_gpu() else "cupy") as on,
        backends.screening(on),
        mock.patch.object(_savings, "_MOST_TABLED", 0),
        mock.patch.object(launch, "run", wraps=launch.run) as run,
    ):
        use_every_kernel(on, **options)
    return list(dict.fromkeys(call.args[0] for call in run.call_args_list))


@pytest.fixture(scope="module")
def variants():
    return launches()


def test_every_kernel_is_launched(variants):
    sources = (path.read_text() for path in Path(launch.__file__).parent.glob("*.py"))
    launched = re.findall(r"launch\(\s*(_\w+)", "".join(sources))
    assert {variant.kernel.fn.__name__ for variant in variants} == set(launched)


def test_a_new_size_needs_no_new_compilation(variants):
    assert set(launches(sizes=(173, 23))) <= set(variants)


def traits(variant):
    """What selects the code that is compiled. All kernels share the formulas."""
    constants = dict(variant.constants)
    tile = constants.pop("TILE", None)
    own = {*enumerate(variant.types), *constants.items(), ("warps", variant.warps)}
    if tile is None:
        return {(variant.kernel, trait) for trait in own}
    own |= tile._replace(formula=(tile.bytes, tile.formula.endswith("euclidean")))._asdict().items()
    formula = tile.formula, tile.weighted, tile.bytes, bool(tile.width)
    return {formula, *((variant.kernel, trait) for trait in own)}


def covering(variants):
    """A few of `variants` that between them have all the traits."""
    has = {variant: traits(variant) for variant in variants}
    left = set().union(*has.values())
    while left:
        best = max(has, key=lambda variant: len(has[variant] & left))
        left -= has[best]
        yield best


def product_shape(variant):
    tile = dict(variant.constants).get("TILE")
    return (tile.height, tile.width, tile.depth) if tile and tile.bytes == 2 else None


def to_compile(variants, capability):
    """Chips differ in their tensor cores. All take the same other code."""
    if capability == 90:
        return covering(variants)
    kinds = {(v.kernel, product_shape(v)): v for v in variants}
    return [
        v for v in kinds.values() if product_shape(v) or "tl.dot(" in inspect.getsource(v.kernel.fn)
    ]


@pytest.mark.parametrize("capability", SHARED_MEMORY_KB)
def test_kernels_compile_within_the_chips_shared_memory(variants, capability, tmp_path):
    variants = list(to_compile(variants, capability))
    named = [((v.kernel.fn.__module__, v.kernel.fn.__name__), *v[1:]) for v in variants]
    (tmp_path / "launches").write_bytes(pickle.dumps(named))
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    environment["TRITON_DISABLE_LINE_INFO"] = "1"  # for debuggers, at a tenth of the time
    script = ROOT / "tests" / "support" / "cross_compile.py"
    command = [sys.executable, script, tmp_path / "launches", str(capability)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1500:]

    built = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(built) == len(variants) > 0
    for facts in built:
        expands = facts["kernel"] == "_expand"  # in float64, which only some tensor cores take
        assert facts["cubin"] > 0
        room = (
            SHARED_MEMORY_KB[capability]
            if facts["tensor_cores"]
            else min(SHARED_MEMORY_KB.values())
        )
        assert facts["shared"] <= room * 1024, facts
        assert (facts["scratch_pointers"], facts["scratch_bytes"]) == (2, 0)
        assert facts["tensor_cores"] == (facts["tile"].get("bytes") == 2) or expands, facts
        if (
            facts["tile"].get("bytes") == 8
            and facts["tile"]["formula"].endswith("euclidean")
            and not expands
        ):
            assert not facts["fused"], facts


def test_a_launch_flattens_and_converts_its_arguments(monkeypatch):
    from covey.kernels._gpu.pieces import Pieces

    class OnDevice(np.ndarray):
        pass

    cuda = mock.Mock()
    cupy = mock.Mock(ascontiguousarray=np.ascontiguousarray, asarray=np.array, cuda=cuda)
    function = mock.Mock()
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(launch, "_load", lambda variant, device: (function, 128, 512, 2))

    monkeypatch.setattr(launch, "_converters", launch._converters.__wrapped__)

    strided, small = np.arange(6.0)[::2].view(OnDevice), np.arange(3)
    for _ in range(2):
        launch.launch(None, 70_000, Pieces(strided, small, 2**40, 1, 2), 3, 0.1)
    (grid, block, values), options = function.call_args
    assert (grid, block, options) == ((70_000,), (128,), {"shared_mem": 512})
    assert [value.dtype.str[1:] for value in values] == ["f8", *["i8"] * 5, "f8", "u8", "u8"]
    assert values[0].flags.c_contiguous
    assert (values[1].tolist(), values[2], values[6]) == ([0, 1, 2], 2**40, 0.1)
    assert values[1] is function.call_args_list[0].args[2][1]  # it was sent once
