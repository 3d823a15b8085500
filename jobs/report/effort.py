"""How large the experiments are."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    name: str
    # Experiments 1 to 4, on drawn rows:
    sizes: tuple[int, ...]
    repeats: int
    steps: int  # Of one example each, in experiment 2.
    few_repeats: int  # Where one repeat says much.
    # Experiments 5 to 8, on files:
    rows: int
    chunk_rows: int
    halvings: int  # From `rows` down to the smallest size that is timed.
    timed_repeats: int
    svm_rows: int
    columns: int
    wide_rows: int


QUICK = Effort(
    name="quick",
    sizes=(1000, 4000, 16_000),
    repeats=24,
    steps=32_000,
    few_repeats=6,
    rows=320_000,
    chunk_rows=10_000,
    halvings=2,
    timed_repeats=3,
    svm_rows=2400,
    columns=128,
    wide_rows=16_000,
)
FULL = Effort(
    name="full",
    sizes=(1000, 4000, 16_000, 64_000),
    repeats=300,
    steps=256_000,
    few_repeats=30,
    rows=6_400_000,
    chunk_rows=50_000,
    halvings=5,
    timed_repeats=4,
    svm_rows=12_000,
    columns=512,
    wide_rows=200_000,
)
