"""A small wide table, and its exact ridge fit by Newton's method on the written-out design."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy import sparse, special

FORMULA = "y ~ x + shop + C(user)"
L2 = 4.0


@cache
def clicks(family="binomial", rows=6000, users=300):
    """Users of Zipf frequencies, most of whom keep to one shop."""
    random = np.random.default_rng(0)
    user = np.searchsorted(shares := np.cumsum(1 / np.arange(1, users + 1)), random.random(rows) * shares[-1])
    shop, x = np.where(random.random(rows) < 0.7, user % 8, random.integers(8, size=rows)), random.normal(50, 2, rows)
    eta = random.normal(0, 0.5, users)[user] + random.normal(0, 0.5, 8)[shop] + 0.2 * (x - 50)
    y = {
        "binomial": lambda: 1.0 * (random.logistic(size=rows) < eta),
        "poisson": lambda: random.poisson(np.exp(eta)),
        "gaussian": lambda: random.normal(eta),
        "multinomial": lambda: (np.outer(eta, [-1, 0, 1]) + random.gumbel(size=(rows, 3))).argmax(axis=1),
    }[family]()
    return pd.DataFrame({"y": y, "x": x, "shop": [f"s{number}" for number in shop], "user": user})


def design_of(frame):
    shops, users = (pd.get_dummies(frame[name], dtype=float) for name in ("shop", "user"))
    names = ["Intercept", "x", *(f"shop[{shop}]" for shop in shops), *(f"C(user)[{user}]" for user in users)]
    return names, sparse.csr_array(np.column_stack([np.ones(len(frame)), frame["x"], shops, users]))


@dataclass
class Exact:
    names: list
    theta: np.ndarray
    hessian: np.ndarray
    means: np.ndarray

    def gap(self, model):
        found = model.coefficients
        assert set(found) == set(self.names)
        difference = np.array([found[name] for name in self.names]) - self.theta
        return difference @ self.hessian @ difference / len(self.theta)


def exact_ridge(frame, family="binomial", weights=1.0):
    (names, x), y = design_of(frame), frame["y"].to_numpy()
    theta, penalty = np.zeros(len(names)), np.r_[0.0, np.full(len(names) - 1, L2)]
    for _ in range(25):
        mean = {"binomial": special.expit, "poisson": np.exp, "gaussian": np.positive}[family](x @ theta)
        variance = {"binomial": mean * (1 - mean), "poisson": mean, "gaussian": np.ones(len(y))}[family]
        hessian = (x.T @ x.multiply((weights * variance)[:, np.newaxis])).toarray() + np.diag(penalty)
        theta -= np.linalg.solve(hessian, x.T @ (weights * (mean - y)) + penalty * theta)
    return Exact(names, theta, hessian, mean)
