"""Pricing several blocks of candidates at once leads a device to the host's swaps."""

import pytest
from numpy.testing import assert_array_equal
from support.data import blobs

from covey.cluster import KMedoids, _pam

pytestmark = pytest.mark.backends("strict", "cupy")


def test_the_medoids_and_passes_are_the_hosts(backend, rng, monkeypatch):
    monkeypatch.setattr(_pam, "_LEAST_BLOCK", 16)
    monkeypatch.setattr(_pam, "_RUN", 4)
    X, passed, first_offers = blobs(rng, 300, 2), [], _pam._first_offers
    expected = KMedoids(6, random_state=0).fit(X)

    def noted(medoids, groups):
        count, offers = first_offers(medoids, groups)
        passed.append(count * (len(offers.candidates) > 0))
        return count, offers

    monkeypatch.setattr(_pam, "_first_offers", noted)
    found = KMedoids(6, random_state=0).fit(backend(X))
    assert_array_equal(backend.get(found.medoid_indices_), expected.medoid_indices_)
    assert found.n_iter_ == expected.n_iter_
    assert max(passed) > 1  # an offer was found beyond the first of several blocks
