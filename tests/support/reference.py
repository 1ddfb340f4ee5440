"""Published answers, read in place from beside the checkout. Tests skip without them."""

import json

import pandas as pd
import pytest

from support.data import REFERENCE


def cases(topic, keep=lambda case: True):
    path = REFERENCE / "expected" / f"{topic}.json"
    if not path.exists():
        skipped = pytest.param(None, marks=pytest.mark.skip(reason=f"{path} is absent"))
        return pytest.mark.parametrize("case", [skipped])
    chosen = [case for case in json.loads(path.read_text()) if keep(case)]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case["id"])


def table(case):
    return pd.read_csv(REFERENCE / case["data"], keep_default_na=False, na_values=[""])


def rows(case):
    return table(case)[case["columns"]].to_numpy(float)


def inputs(case, backend):
    """Under Gower's metric, a frame: those stay on the host."""
    if case["params"]["metric"] != "gower":
        return backend(rows(case))
    if backend.name != "numpy":
        pytest.skip("data frames are on the host")
    return typed_table(case)[0]


def typed_table(case):
    """The case's input columns, with its categorical ones as pandas categories; and its target."""
    kinds = case["categorical"]
    text = dict.fromkeys(kinds, str)
    frame = pd.read_csv(REFERENCE / case["data"], keep_default_na=False, na_values=[""], dtype=text)
    for name, kind in kinds.items():
        frame[name] = pd.Categorical(frame[name], kind["levels"], kind["ordered"])
    return frame[case["columns"]], frame[case["target"]] if case["target"] else None
