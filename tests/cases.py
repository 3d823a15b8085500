"""Seeded tables that are hard for one pass: sorted, drifting, and with rare levels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

FAMILIES = ("binomial", "poisson", "gamma", "gaussian")
ORDERS = ("random", "drifting", "label-sorted")


@dataclass
class Case:
    name: str
    frame: pd.DataFrame
    formula: str
    family: str
    group_rows: int
    keep_rows: int


def draw_target(family, eta, random):
    if family == "binomial":
        return (random.random(len(eta)) < 1 / (1 + np.exp(-eta))).astype(float)
    if family == "poisson":
        return random.poisson(np.exp(eta)).astype(float)
    if family == "gamma":
        return random.gamma(1.5, np.exp(eta) / 1.5)
    return eta + random.normal(size=len(eta))


def make_case(seed):
    """Every family meets every order, with and without rare levels, once in 24 seeds."""
    random = np.random.default_rng(seed)
    family, order, has_levels = FAMILIES[seed % 4], ORDERS[seed // 4 % 3], seed // 12 % 2 == 1
    rows, width = int(random.integers(20_000, 60_000)), int(random.integers(3, 12))
    x = random.normal(size=(rows, width))
    x[:, 1] = np.abs(x[:, 1]) + 0.5 * x[:, 0]
    slopes = random.normal(size=width) * random.uniform(0.5, 1.5) / np.sqrt(width) / (1 if family == "binomial" else 2)
    eta = random.uniform(-2, 0.5)
    if order == "drifting":
        time = np.linspace(-1, 1, rows)
        x[:, 0] += 1.5 * time
        eta = eta + random.uniform(0.3, 1) * np.sin(random.uniform(2, 6) * time) + 0.4 * time * x[:, 2]
    eta = eta + x @ slopes
    frame = pd.DataFrame(x * 10.0 ** random.uniform(-2, 3, width), columns=[f"x{j}" for j in range(width)])
    if has_levels:
        levels = int(random.integers(10, 60))
        shares = np.arange(1, levels + 1) ** -1.8
        codes = random.choice(levels, rows, p=shares / shares.sum())
        eta = eta + random.normal(0, 0.5, levels)[codes]
        frame["g"] = np.char.mod("level%02d", codes)
    frame["y"] = draw_target(family, eta, random)
    if order == "label-sorted":
        frame = frame.sort_values("y", kind="stable", ascending=bool(random.integers(2)), ignore_index=True)
    groups = int(random.choice([1, 2, 3, 8, 40]))
    keep_rows = int(rows * random.choice([0.005, 0.02, 0.1]))
    name = f"{seed}: {family}, {order}, {groups} groups, {keep_rows} of {rows} kept{', rare levels' * has_levels}"
    return Case(name, frame, f"y ~ {' + '.join(frame.columns[:-1])}", family, -(-rows // groups), keep_rows)


def make_table(family="binomial", rows=4000, seed=0):
    """An ordinary table in random order: numbers x and z, text a and b, a month, weights w and an exposure e."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": random.normal(size=rows),
            "z": random.uniform(1, 5, rows),
            "a": random.choice(["red", "green", "blue"], rows),
            "b": random.choice(["v", "u"], rows),
            "month": random.integers(8, 12, rows),
            "w": random.integers(1, 4, rows),
            "e": random.uniform(0.5, 2, rows),
        }
    )
    eta = 0.5 * frame.x - 0.2 * frame.z + 0.4 * (frame.a == "red") + 0.3 * (frame.b == "u") * frame.x
    return frame.assign(y=draw_target(family, eta.to_numpy(), random))


class Stopped(Exception):
    pass


class Serial:
    """An executor that stops after so many tasks."""

    shares_memory = True

    def __init__(self, tasks):
        self.tasks = tasks

    def map(self, function, shared, items, at_once=None, tree=None):
        results = self._results(function, shared, items)
        return tree.joined(results) if tree else results

    def _results(self, function, shared, items):
        for item in items:
            if not self.tasks:
                raise Stopped
            self.tasks -= 1
            yield function(shared, item)
