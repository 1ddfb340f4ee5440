"""PyTorch tensors go in and come out. It is too large to be among the test dependencies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from support import models
from support.data import blobs

import covey
from covey import kernels, metrics

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.parametrize("device", ["cpu", *["cuda:0"] * torch.cuda.is_available()])


def assert_is_tensor_of(found, expected, device):
    for ours, theirs in zip(
        *(r if isinstance(r, tuple) else (r,) for r in (found, expected)), strict=True
    ):
        if isinstance(theirs, np.ndarray):
            assert str(ours.device) == device
            assert isinstance(ours, torch.Tensor)
            ours = ours.cpu().numpy()
        assert_allclose(ours, theirs, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "int16"])
def test_functions(rng, device, dtype):
    X, labels = np.round(blobs(rng, 90, 4)), rng.integers(3, size=90)
    T = torch.tensor(
        X.T, dtype=getattr(torch, dtype), device=device, requires_grad=dtype != "int16"
    ).T
    for call in (
        lambda X: kernels.knn(X[:9], X, 3),
        lambda X: kernels.assign(X.reshape(3, 30, 4), X[:5], metric="cosine"),
        lambda X: (kernels.pairwise_distances(X), kernels.swap_costs(X, [0, 1])),
        lambda X: (covey.cluster.linkage(X, "single"), covey.cluster.k_distances(X, 2)),
        lambda X: (metrics.silhouette_samples(X, labels), metrics.davies_bouldin_score(X, labels)),
        lambda X: (metrics.r2_score(X[:, 0], X[:, 1]), metrics.roc_auc_score(X[:, 0] > 0, X[:, 1])),
    ):
        assert_is_tensor_of(call(T), call(X), device)


def test_estimators(rng, device):
    X = blobs(rng, 20_000, 4)
    T, y = torch.tensor(X, device=device), (X[:80, 0] > X[:80, 1]) * 1
    for _, model in models.fitted()[1]:
        if (
            hasattr(model, "get_params")
            and getattr(model, "metric_params", None) is None
            and "Imputer" not in repr(model)
        ):
            seeded = {"random_state": 0} if hasattr(model, "random_state") else {}
            here, there = (clone(model).set_params(**seeded) for _ in range(2))
            expected = models.answers(here.fit(X[:80], y), X)
            found = models.answers(there.fit(T[:80], torch.tensor(y, device=device)), T)
            for name, values in expected.items():
                assert_is_tensor_of(found[name], values, device)
