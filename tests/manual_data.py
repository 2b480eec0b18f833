"""The data that the manual's snippets name and do not make."""

import numpy as np
import pandas as pd
from scipy import stats

rng = np.random.default_rng(1)


def noisy(values, sd=0.2):
    return values + rng.normal(0, sd, np.shape(values))


_months, _dates = np.arange(48), pd.date_range("2020", periods=48, freq="MS")
_seasonal = noisy(_months / 20 + np.sin(np.pi * _months / 6))
_columns = pd.DataFrame(rng.uniform(size=(50, 3)), columns=["a", "b", "c"])
_ages, _t, _nodes = rng.uniform(1, 9, 40), np.linspace(0, 1, 30), np.linspace(-0.2, 1.2, 40)
_blur = stats.norm(_t[:, None], 0.05).pdf(_nodes) * 1.4 / 39
_places, _ranks = rng.uniform(-60, 60, (30, 2)), np.arange(1.0, 41)
_square, _sea = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]), np.random.default_rng(2).random((40, 3))
_hauls = pd.DataFrame(_sea * [1, 1, 100], columns=["X", "Y", "depth"])
_staff = pd.DataFrame(
    {
        "age": 10 * _ages,
        "year": 2000 + np.arange(40) % 7,
        "education": ["school", "college"] * 20,
        "firm": np.arange(40) % 5,
        "hours worked": 100 + 10 * _ages[::-1],
        "wage": np.sin(_ages) + np.cos(50 * _ages) / 5,
        "injuries": np.arange(40) % 4,
        "grade": np.arange(40) % 3,
    }
)

# What a page reads from disk.
FILES = {
    "trips.parquet": pd.DataFrame(
        {
            "distance": _ages,
            "hour": 24 * _sea[:, 0],
            "city": ["a", "b"] * 20,
            "fare": _ages + _sea[:, 1],
        }
    )
}

# Each page starts from the names of the reference's own example, and adds these.
PAGES = {
    "architecture": {},
    "choosing": {},
    "composition": {
        "dates": _dates,
        "new_dates": _dates[-3:] + pd.Timedelta(days=90),
        "sales": _seasonal,
        "co2": 400 + _seasonal,
        "times": _t,
        "accel": noisy(np.sin(5 * _t), 0.1 + 0.2 * _t),
    },
    "deep": {},
    "densities": {"frame": pd.DataFrame({"age": _ages, "size": noisy(_ages, 2.0)})},
    "diagnostics": {},
    "formulas": {"frame": _staff},
    "from-brms": {"frame": _staff},
    "from-inla": {"hauls": _hauls.assign(catch=np.arange(40) % 4), "cells": _hauls},
    "from-mgcv": {"frame": _staff},
    "from-pm-gp": {},
    "inverse-problems": {
        "Y": noisy(np.sin(_ranks) / _ranks**3, 0.01),
        "t": _t,
        "nodes": _nodes,
        "blur": _blur,
        "weights": np.full(40, 1.4 / 40),
        "y": noisy(_blur @ np.sin(5 * _nodes), 0.01),
        "slopes": noisy(5 * np.cos(5 * _t), 0.1),
        "area": 1.4 * np.sin(5 * _nodes).mean(),
    },
    "joint-densities": {
        "frame": _columns.assign(
            d=_columns["a"] + _columns["b"] ** 2 / 2 + np.cos(np.arange(50)) / 4
        )
    },
    "laplace": {},
    "large-data": {
        "places": _places,
        "measured": noisy(np.sin(_places / 40).sum(axis=1)),
        "grid": _places[:4] + 1,
        "folder": "trips.parquet",
    },
    "large-fields": {
        "hauls": _hauls.assign(year=2020 + np.arange(40) % 3, catch=np.arange(40) % 4),
        "cells": _hauls,
    },
    "manifolds": {
        "floats": pd.DataFrame(
            {"lon": _places[:, 0], "lat": _places[:, 1], "temp": noisy(_places[:, 1] / 30)}
        ),
        "direction": rng.normal(90, 40, 50) % 360,
        "adjacency": np.eye(8, k=1) + np.eye(8, k=-1),
        "county": np.arange(8),
    },
    "maps": {
        "borders": [("a", "b"), ("b", "c"), ("c", "d")],
        "districts": pd.DataFrame(
            {"district": [*"abcde"], "poverty": _sea[:5, 0], "expected": 5, "cases": range(3, 8)}
        ),
        "outlines": {name: _square + np.array([i, 0]) for i, name in enumerate("abcde")},
        "hauls": _hauls.assign(year=2020 + np.arange(40) % 3, catch=np.arange(40) % 4),
        "bay": _square[:3] / 2 + 0.25,
        "cells": _hauls,
        "cell_area": 1 / 40,
    },
    "models": {"frame": _columns[["a", "b"]]},
    "point-processes": {
        "dates": pd.Timestamp("2023") + pd.to_timedelta(700 * _sea[:, 0], "D"),
        "trees": pd.DataFrame(_sea[:, :2] * [1, 0.5], columns=["x", "y"]),
        "forest": _square * [1, 0.5],
        "terrain": pd.DataFrame({"x": [0.25, 0.75], "y": 0.25, "elevation": [1.0, 2.0]}),
    },
    "monotone": {
        "trial": pd.DataFrame(
            {
                "dose": 2.0 ** (np.arange(40) % 8),
                "age": 10 * _ages,
                "drug": ["old"] * 16 + ["new"] * 24,
                "response": np.tanh(np.arange(40) % 8 - 4) + np.cos(50 * _ages) / 5,
                "relapse": np.arange(40) % 8 + _ages < 8,
            }
        )
    },
    "outputs": {
        "birds": pd.DataFrame({"mass": _ages, "species": (_ages + np.arange(40) % 5) // 5}),
        "wells": pd.DataFrame(
            {
                "depth": _ages,
                "zinc": 50 * np.sin(_ages) + 9 * np.cos(50 * _ages),
                "lead": np.where(_ages < 6, np.sin(_ages + 0.3) + np.cos(70 * _ages) / 5, np.nan),
            }
        ),
    },
    "priors": {},
    "processes": {},
    "results": {"new_x": np.linspace(0, 10, 7)},
    "sampling": {},
    "selection": {"frame": _columns, "y": noisy(np.sin(5 * _columns["a"]))},
    "survival": {
        "patients": pd.DataFrame(
            {
                "age": 40 + 4 * _ages,
                "treated": np.arange(40) % 2,
                "centre": ["north", "north", "south", "south"] * 10,
                "east": _sea[:, 0],
                "north": _sea[:, 1],
                "days": np.ceil(-300 * np.log(_sea[:, 2])),
                "enrolled": np.floor(-30 * np.log(_sea[:, 2])),
                "died": np.arange(40) % 5 > 0,
            }
        )
    },
    "tempering": {
        "grid": np.linspace(0.01, 20, 200),
        "true_density": stats.gamma(3).pdf,
        "true_function": np.sin,
    },
    "theory": {},
    "uncertainty": {"grid": np.linspace(0, 10, 20)},
}
