import contextlib
import json
import os
import pickle
import zipfile
from pathlib import Path

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone
from support import models

import covey
from covey._backend import devices
from covey._backend.arrays import Place
from covey.saving import FORMAT_VERSION, _registry

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def everything():
    return models.fitted()


def assert_same(found, expected):
    assert found.keys() >= expected.keys()
    for name, values in expected.items():
        same = assert_allclose if np.asarray(values).dtype.kind == "f" else assert_array_equal
        same(found[name], values, err_msg=name)


def manifest(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("model.json"))


def fields_by_class(path):
    found, waiting = {}, [manifest(path)["model"]]
    while waiting:
        entry = waiting.pop()
        if isinstance(entry, dict) and list(entry) == ["object"]:
            found.setdefault(entry["object"][0], set()).update(entry["object"][1])
        waiting += (
            entry.values() if isinstance(entry, dict) else entry if isinstance(entry, list) else ()
        )
    return found


def test_every_model_comes_back_whole(everything, tmp_path):
    data, fitted = everything
    for key, model in fitted:
        covey.save(model, tmp_path / "first")
        loaded, X = covey.load(tmp_path / "first"), models.inputs(*data)[key]
        covey.save(loaded, tmp_path / "second")
        assert type(loaded) is type(model)
        assert fields_by_class(tmp_path / "first") == fields_by_class(tmp_path / "second")
        assert_same(models.answers(loaded, X), models.answers(model, X))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_files_of_every_released_format_open(version):
    saved = covey.load(HERE / f"format-{version}.covey")
    for key, model, expected in saved["cases"]:
        assert_same(models.answers(model, models.inputs(*saved["data"])[key]), expected)


def test_the_format_has_not_drifted(everything, tmp_path):
    """If this fails, raise FORMAT_VERSION, migrate older files, and save a new fixture."""
    covey.save(everything[1], tmp_path / "now")
    now, released = map(
        fields_by_class, (tmp_path / "now", HERE / f"format-{FORMAT_VERSION}.covey")
    )
    assert {name: now[name] for name in released} == released
    assert now.keys() == _registry.MODULE_OF.keys()


def test_every_public_estimator_is_registered():
    modules = (getattr(covey, name) for name in covey.__all__)
    public = (
        getattr(module, name) for module in modules for name in getattr(module, "__all__", ())
    )
    estimators = [
        kind for kind in public if isinstance(kind, type) and issubclass(kind, BaseEstimator)
    ]
    assert len(estimators) > 25
    assert [kind for kind in estimators if not _registry.name_of(kind)] == []


def test_fitted_on_a_device_and_used_on_a_laptop(everything, tmp_path, monkeypatch):
    (X, _), fitted = everything
    y, reason = (X[:, 0] > 3) * 1, devices.why_no_gpu()
    place = Place(strict, strict.Device("device1")) if reason else devices.gpu_place()
    for key, model in fitted:
        if key == "numbers" and isinstance(model, BaseEstimator):
            away = clone(model).fit(place.put(X), place.put(y))
            covey.save(away.set_params(device="cuda"), tmp_path / "model")
            with monkeypatch.context() as laptop:
                laptop.setattr("covey.saving._checks.why_no_gpu", lambda: "none here")
                loaded = covey.load(tmp_path / "model")
            found, expected = (models.answers(own, X) for own in (loaded, clone(model).fit(X, y)))
            for name, values in expected.items():
                assert_allclose(found[name], values, atol=1e-2)


@pytest.fixture
def saved(tmp_path):
    X = np.arange(12.0).reshape(6, 2)
    covey.save(
        [
            covey.tree.DecisionTreeClassifier().fit(X, list("aabbcc")),
            covey.cluster.KMeans(2).fit(X),
        ],
        tmp_path / "m",
    )
    return tmp_path / "m"


@settings(max_examples=150)
@given(st.data())
def test_damage_is_an_error_and_never_another_model(saved, data):
    content, broken = bytearray(saved.read_bytes()), saved.with_name("broken")
    position = data.draw(st.integers(0, len(content) - 1))
    content[position] ^= 1 << data.draw(st.integers(0, 7))
    broken.write_bytes(content[:position])
    with pytest.raises(ValueError, match="is damaged"):
        covey.load(broken)
    broken.write_bytes(content)
    with contextlib.suppress(ValueError):
        covey.save(covey.load(broken), broken)
        assert broken.read_bytes() == saved.read_bytes()


def rewrite(path, old, new):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    assert old.encode() in entries["model.json"]
    entries["model.json"] = entries["model.json"].replace(old.encode(), new.encode(), 1)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f'"version":{FORMAT_VERSION}', '"version":99', "format 99, which is newer"),
        ('"KMeans"', '"os.system"', "'os.system' is missing or unknown"),
        ('"n_clusters"', '"predict"', "KMeans has no field predict"),
        ('"<f8"', '"|O"', "an array of type"),
        ('"columns":2', '"columns":9', "do not fit together"),
    ],
)
def test_files_that_are_not_ours_to_read(saved, old, new, message):
    rewrite(saved, old, new)
    with pytest.raises(ValueError, match=message):
        covey.load(saved)


def test_a_tree_that_points_outside_its_table_is_refused(saved):
    tree, _ = covey.load(saved)
    tree.tree_.tests.columns[0] = 2
    covey.save(tree, saved)
    with pytest.raises(ValueError, match="do not fit together"):
        covey.load(saved)


def test_a_pickle_is_not_opened(saved):
    saved.write_bytes(pickle.dumps([1]))
    with pytest.raises(ValueError, match="not a covey model"):
        covey.load(saved)


def test_code_is_not_saved_and_the_earlier_file_stays(saved):
    before = saved.read_bytes()
    with pytest.raises(TypeError, match=r"KNeighborsClassifier\.weights: it is a function"):
        covey.save(covey.neighbors.KNeighborsClassifier(weights=lambda d: d), saved)
    assert (saved.read_bytes(), os.listdir(saved.parent)) == (before, ["m"])
