"""How often `update` reports drift on steady nights, and how often it finds and names a term that moved.

    python benchmarks/drift.py --claims freMTPL2freq.parquet

Each run is a first fit and some nights that are steady. From the state that they leave, one more night has a shift.
The case with the thinnest cells then gets many more nights, since a rate of 1 in 100 takes thousands to tell.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import fitonce

Draw = Callable[[np.random.Generator, int, float], pd.DataFrame]  # Of so many rows, with so much of a shift.
FORMULA, RUN = "y ~ x + near + z + a + g", 5
THINNEST, CLAIMS, BATCH = "weights, interactions", "real claims", 10 * RUN
COLUMNS = ("steady", "false alarms", "shifted", "found", "named alone", "untested")


def draw(target: str, moved: str, random: np.random.Generator, rows: int, shift: float) -> pd.DataFrame:
    """`near` has a correlation of 0.8 with x, a depends on x, and most of g's levels are rare. a sorts the rows."""
    x, z = random.normal(size=rows), random.uniform(-2, 2, rows)
    near = 0.8 * x + 0.6 * random.normal(size=rows)
    a, g = np.digitize(x + 2 * random.normal(size=rows), [-2, 0, 2]), random.zipf(1.5, rows) % 150
    eta = 0.3 * x + 0.2 * near + 0.1 * z + 0.15 * a + 0.3 * np.sin(g)
    eta += shift * {"x": x, "z": z, "a": a == 1, "s(z)": np.sin(2 * z), "Intercept": 1}[moved]
    targets: dict[str, Callable[[], Any]] = {
        "normal": lambda: eta + random.normal(size=rows),
        "uneven": lambda: eta + random.standard_t(5, rows) * (0.3 + x * x / 2) * np.where(g % 7 == 3, 3, 1),
        "counts": lambda: random.poisson(np.exp(eta - 1)),
        "overdispersed": lambda: random.poisson(np.exp(eta) * random.gamma(0.5, 2, rows)),
        "curved": lambda: random.poisson(np.exp(eta - 1 + np.sin(2 * z) + 0.3 * x * z)),
        "amounts": lambda: np.exp(eta + 1.2 * random.normal(size=rows)),
        "events": lambda: 1 * (eta + random.logistic(size=rows) > 0),
        "rare events": lambda: 1 * (eta + random.logistic(size=rows) > 4),
        "classes": lambda: np.argmax(np.c_[0 * x, eta, z / 2] + random.gumbel(size=(rows, 3)), axis=1).astype(str),
    }
    columns = {"x": x, "near": near, "z": z, "a": a.astype(str), "g": g.astype(str), "y": targets[target]()}
    unused = {"shop": random.integers(0, 800, rows).astype(str), "w": random.lognormal(size=rows)}
    return pd.DataFrame(columns | unused).sort_values("a")


@dataclass
class Case:
    target: str
    family: str
    moved: str
    shift: float
    formula: str = FORMULA
    first: int = 6000  # Rows.
    night: int = 2000
    options: dict[str, Any] = field(default_factory=dict)
    data: Callable[[np.random.Generator], Draw] | None = None  # For one run, if the rows are not simulated.


CASES = {
    "least squares": Case("normal", "gaussian", "x", 0.15),
    "a shift of the level": Case("normal", "gaussian", "Intercept", 0.15),
    "heteroskedastic, heavy tails": Case("uneven", "gaussian", "a", 0.6),
    "overdispersed counts": Case("overdispersed", "poisson", "a", 0.5),
    "negative binomial": Case("overdispersed", "negative-binomial", "x", 0.25),
    "wrong model": Case("curved", "poisson", "x", 0.25),
    "lognormal amounts as gamma": Case("amounts", "gamma", "a", 0.6),
    "rare events": Case("rare events", "binomial", "x", 0.7),
    "nights of 30 rows": Case("overdispersed", "poisson", "Intercept", 2.0, night=30),
    "first fit of 300 rows": Case("overdispersed", "poisson", "x", 0.3, first=300),
    "strong ridge": Case("events", "binomial", "x", 0.35, options={"l2": 500.0}),
    "lasso": Case("counts", "poisson", "a", 0.4, options={"l1": 50.0}),
    "smooth": Case("curved", "poisson", "s(z)", 0.35, formula="y ~ x + near + s(z) + a + g"),
    "half-life of 2": Case("overdispersed", "poisson", "x", 0.3, options={"half_life": 2}),
    "500 kept rows": Case("counts", "poisson", "x", 0.2, options={"keep_rows": 500}),
    "weights, interactions": Case("uneven", "gaussian", "z", 0.5, "y ~ a * x + z + a:g", options={"weights": "w"}),
    "800 thin levels": Case("overdispersed", "poisson", "x", 0.3, "y ~ x + near + a + shop"),
    "large nights": Case("curved", "poisson", "x", 0.05, first=150_000, night=50_000, options={"keep_rows": 10_000}),
    "three classes": Case("classes", "multinomial", "x", 0.4, formula="y ~ x + near + z + a"),
}


@cache
def claims_case(path: str) -> Case:
    """French motor policies, dealt out in a random order. The shift adds claims among diesel cars."""
    policies = pd.read_parquet(path)

    def dealer(random: np.random.Generator) -> Draw:
        order = iter(random.permutation(len(policies)))

        def deal(random: np.random.Generator, rows: int, shift: float) -> pd.DataFrame:
            dealt = policies.iloc[np.fromiter(order, int, rows)]
            more = random.poisson(shift * 0.1 * dealt.Exposure * dealt.VehGas.astype(str).str.contains("Diesel"))
            return dealt.assign(ClaimNb=dealt.ClaimNb + more)

        return deal

    formula = "ClaimNb ~ bs(DrivAge, df=5) + VehAge + BonusMalus + log(Density) + VehGas + VehBrand + Region + Area"
    return Case("", "poisson", "VehGas", 0.6, formula, 30_000, 10_000, {"offset": "log(Exposure)"}, dealer)


def measure(case: Case, nights: int, seed: int | list[int]) -> Counter[str]:
    counts, random = Counter[str](), np.random.default_rng(seed)
    with TemporaryDirectory() as folder:
        state = f"{folder}/state"
        for _ in range(nights // RUN):
            rows = case.data(random) if case.data else partial(draw, case.target, case.moved)
            first = rows(random, case.first, 0)
            fitonce.fit(first, case.formula, family=case.family, state=state, threads=1, **case.options)
            *steady, shifted = (
                fitonce.update(state, rows(random, case.night, shift), threads=1).drift or {}
                for shift in [0] * RUN + [case.shift]
            )
            for drift in steady:
                counts["untested" if drift["untested"] else "steady"] += 1
                counts["false alarms"] += bool(drift["has_drifted"])
            is_named = shifted["terms"] == [case.moved]
            counts.update({"shifted": 1, "found": bool(shifted["has_drifted"]), "named alone": is_named})
    return counts


def measure_batch(name: str, claims: str, nights: int, seed: list[int]) -> Counter[str]:
    return measure(claims_case(claims) if name == CLAIMS else CASES[name], nights, seed)


def show(name: str, counts: Counter[str]) -> None:
    """The bound is Clopper and Pearson's, one-sided."""
    alarms, nights = counts["false alarms"], counts["steady"]
    bound = stats.binomtest(alarms, nights, alternative="less").proportion_ci(0.95).high
    print(f"| {name} |", *(f"{counts[key]:d} |" for key in COLUMNS), f"{bound:.2%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=100, help="steady ones, in each case")
    parser.add_argument(
        "--more-nights", type=int, default=2000, help="steady ones, in the case with the thinnest cells"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--claims", help="the path of freMTPL2freq.parquet")
    parser.add_argument("--only", default="", help="the cases whose names have this")
    parser.add_argument("--processes", type=int, default=2, help="the counts do not depend on it")
    arguments = parser.parse_args()
    names = [*CASES, CLAIMS] if arguments.claims else list(CASES)
    if arguments.nights < RUN or not (chosen := [name for name in names if arguments.only in name]):
        parser.error(f"it needs at least one case, and {RUN} nights")
    print("| Case |", " | ".join(COLUMNS), "| rate of false alarms, at most (95%) |")
    print("|---" * (2 + len(COLUMNS)) + "|")
    with ProcessPoolExecutor(arguments.processes) as pool:

        def begin(name: str, nights: int, number: int) -> Iterator[Counter[str]]:
            sizes = [min(BATCH, nights - start) for start in range(0, nights, BATCH)]
            seeds = [[arguments.seed, number, batch] for batch in range(len(sizes))]
            return pool.map(partial(measure_batch, name, arguments.claims), sizes, seeds)

        batches = {name: begin(name, arguments.nights, names.index(name)) for name in chosen}
        more = begin(THINNEST, arguments.more_nights if THINNEST in chosen else 0, len(CASES) + 1)
        total = Counter[str]()
        for name in chosen:
            total += (counts := sum(batches[name], Counter[str]()))
            show(name, counts)
        show(f"All {len(chosen)}", total)
        if counts := sum(more, Counter[str]()):
            show(f"{THINNEST}, on more nights", counts)


if __name__ == "__main__":
    main()
