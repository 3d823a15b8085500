"""How often the 95% intervals of one pass hold the truth, pooled over coefficients.

    python benchmarks/intervals.py [--datasets 500]

Each dataset has 4,000 rows in 8 row groups, sorted by a feature, and a tenth of the rows are kept.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import verdicts

import fitonce

ROWS, TRUTH = 4000, np.array([-0.3, 0.5, -0.4, 0.2, 0.3, 0.0])
RIGHT, ROBUST, NAIVE = "A right model", "A wrong variance, robust errors", "A wrong variance, the model's errors"


def hits(seed: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng([seed, 1])
    x = random.normal(size=(ROWS, 5))
    x[:, 0].sort()
    mean = np.exp(TRUTH[0] + x @ TRUTH[1:])
    draws = {"binomial": random.binomial(1, mean / (1 + mean)), "poisson": random.poisson(mean)}
    draws |= {"gamma": random.gamma(1.5, mean / 1.5), "negative-binomial": random.poisson(random.gamma(2, mean / 2))}
    family, spread = list(draws)[seed % 4], "negative-binomial"
    cases = {
        RIGHT: (family, family, "model"),
        ROBUST: (spread, "poisson", "robust"),
        NAIVE: (spread, "poisson", "model"),
    }
    found = {}
    for name, (drawn, fitted, errors) in cases.items():
        with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
            pq.write_table(pa.table([*x.T, draws[drawn]], list("abcdey")), file.name, row_group_size=ROWS // 8)
            options = {"keep_rows": ROWS // 10, "passes": 1, "seed": seed, "threads": 1}
            table = fitonce.fit(file.name, "y ~ .", family=fitted, errors=errors, **options).table()
        found[name] = ((table.lower < TRUTH) & (table.upper > TRUTH)).to_numpy()
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=500)
    found = defaultdict(list)
    with ProcessPoolExecutor() as processes:
        for cases in processes.map(hits, range(parser.parse_args().datasets), chunksize=20):
            for name, covered in cases.items():
                found[name].append(covered)
    shares = {name: float(np.mean(covered)) for name, covered in found.items()}
    print(f"{NAIVE}: {shares.pop(NAIVE):.1%}, as a check that the variance is wrong enough to matter")
    return verdicts(
        [(f"{name}: {share:.1%}, of 93.5% to 96.5%", 0.935 <= share <= 0.965) for name, share in shares.items()]
    )


if __name__ == "__main__":
    sys.exit(main())
