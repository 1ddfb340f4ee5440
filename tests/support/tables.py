"""Awkward tables, and running exported SQL."""

import contextlib
import sqlite3

import numpy as np
import pandas as pd

CITIES = ["O'Brien", 'say "hi"', "a,b", "x'); DROP TABLE rows; --", "NA", "Ünï", "back\\slash"]
SIZES = ["S", "M", "L", "XL"]


def mixed(rng, n, gaps=0.15, cities=CITIES):
    """A frame with every kind of column, names that need quoting, and a target that uses them."""
    age = rng.integers(18, 80, n)
    city = rng.integers(len(cities), size=n)
    size = rng.integers(4, size=n)
    days = (age * 20 + rng.integers(300, size=n)).astype("m8[D]")
    frame = pd.DataFrame(
        {
            "age": age,
            'in"come': age * 1e3 + rng.normal(0, 2e4, n),
            "select": np.array(cities, object)[city],
            "size; --": pd.Categorical.from_codes(size, SIZES, ordered=True),
            "votes": pd.array(rng.random(n) < 0.2 + 0.15 * size, "boolean"),
            "joined": (np.datetime64("2020-01-01") + days).astype("M8[us]"),
        }
    )
    amount = (age > 45) + (city % 3 == 0) + 0.5 * size + rng.normal(0, 0.3, n)
    return frame.mask(rng.random(frame.shape) < gaps), amount


def labelled(amount):
    return np.array(["it's low", 'mid "range"', "high"])[np.digitize(amount, [1.1, 2.1])]


def run_sql(expression, frame):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("rows", database, index=False)
        return [row[0] for row in database.execute(f"SELECT {expression} FROM rows ORDER BY rowid")]


def customers(rng, n, gaps=0.04):
    """Three segments, seen in two numbers and a category, among columns that do not matter."""
    group = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    frame = pd.DataFrame(
        {
            "age": np.round(rng.normal(np.array([25, 45, 70])[group], 3)),
            "spend": np.round(rng.normal(np.array([2000, 9000, 4000])[group], 300), 2),
            "plan": np.array(["free", "pro", "basic"])[
                np.where(rng.random(n) < 0.9, group, group[::-1])
            ],
            "region": rng.choice(["NA", "EU", "None"], n),
        }
    )
    frame = frame.mask(rng.random(frame.shape) < gaps)
    notes = [f"called us about order {number} last week" for number in rng.integers(10 * n, size=n)]
    return frame.assign(
        customer_id=rng.permutation(n), email=[f"{i}@x" for i in range(n)], note=notes, shop="one"
    ), group
