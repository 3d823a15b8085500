"""Wide models beside Vowpal Wabbit, scikit-learn's L-BFGS and LIBLINEAR. Times are of whole commands, reading included.

Usage: wide.py FOLDER [--only wide,workers,grown,fashion,a9a] [--repeats 3]

It needs the extra `peers`, Debian's dataset-fashion-mnist, and LIBSVM's a9a.gz and a9a.t.gz. It writes 5 GB to FOLDER.
"""

import argparse
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from common import FITONCE, verdicts
from race import Entry, errand, race

GROWN = (5, 10, 20, 50, 100, 300, 1000, 3000, 30_000, 100_000, 500_000, 1_600_000)
WIDE = ["y ~ .", "--family", "binomial", "--l2", "11.1", "--quiet"]
VW = [sys.executable, "-m", "vowpalwabbit", "--loss_function", "logistic", "-b", "24", "--quiet"]
VW_GRID = {
    "default": [],
    "FTRL 0.1": ["--ftrl", "--ftrl_alpha", "0.1", "--ftrl_beta", "1"],
    "FTRL 0.05": ["--ftrl", "--ftrl_alpha", "0.05", "--ftrl_beta", "0.5"],
}
PEER = [sys.executable, Path(__file__).with_name("wide_errands.py")]
do = partial(errand, module="wide_errands")


def one_pass(data: Path, label: str) -> Entry:
    command = [*FITONCE, "fit", data, *WIDE, "--memory", "1GiB", "--passes", "1", "--out", f"{data}.model"]
    return Entry(label, command, may_doubt=True)


def by_default(data: Path, repeats: int | None = None) -> Entry:
    command = [*FITONCE, "fit", data, *WIDE, "--memory", "1GiB", "--out", f"{data}.default"]
    return Entry("fitonce, by default", command, repeats=repeats)


def default_target(name: str, data: Path, entry: Entry) -> tuple[str, bool]:
    (passes, gap), excess = do("passes_and_gap", f"{data}.default"), do("excess", f"{data}.default", data)[0]
    facts = f"{passes} pass(es) to an estimated gap of {gap:.2g}, an excess of {excess:.5f}, {entry.peak:.0f} MiB"
    return f"{name}, by default: {facts}", gap <= 0.01 and entry.peak <= 1024


def vowpal_wabbit(data: Path, repeats: int) -> list[Entry]:
    """The default is timed as often as fitonce, and the others once."""
    return [
        Entry(
            f"Vowpal Wabbit, {name}",
            [*VW, "--data", Path(f"{data}.txt"), "--predict_only_model", "-f", f"{data}.vw{position}", *options],
            repeats=1 if options else repeats,
        )
        for position, (name, options) in enumerate(VW_GRID.items())
    ]


def excesses(data: Path) -> tuple[float, float]:
    """Of fitonce's test loss over that of the true coefficients, and the least of Vowpal Wabbit's."""
    own, count = do("excess", f"{data}.model", data)
    peers = [do("excess_of_vowpal_wabbit", f"{data}.vw{position}", data) for position in range(len(VW_GRID))]
    print(
        f"  {count:,} coefficients. Excess test loss: one pass {own:.5f}; Vowpal Wabbit", *(f"{x:.5f}" for x in peers)
    )
    return own, min(peers)


def gap_ratio(data: Path, model: str) -> float:
    estimated, measured = do("passes_and_gap", f"{data}.{model}")[1], do("measured_gap", f"{data}.{model}", data)
    print(f"  The {model}'s gap is {measured:.2g}, and estimated as {estimated:.2g}.")
    return estimated / measured


def wide(folder: Path, repeats: int) -> list[tuple[str, bool]]:
    data = do("wide_files", folder, 3_000_000, None)
    batch = [*FITONCE, "fit", data, *WIDE, "--solver", "batch", "--cluster", "local", "--out", f"{data}.exact"]
    entries = [
        one_pass(data, "fitonce, one pass"),
        by_default(data),
        Entry("fitonce, batch on Dask", batch, repeats=1),
        *vowpal_wabbit(data, repeats),
    ]
    ours, default, _, theirs, *_ = race("wide, 3M rows", entries, repeats)
    (own, best), least = excesses(data), do("excess", f"{data}.exact", data)[0]
    ratios = [gap_ratio(data, model) for model in ("model", "default")]
    print(f"  The batch fit took {do('passes_and_gap', f'{data}.exact')[0]} passes.")
    return [
        (
            f"wide, one pass: {own / least:.3f} of the batch fit's excess, and Vowpal Wabbit {best / least:.3f}",
            own <= 1.03 * least,
        ),
        (
            f"wide, one pass: {theirs.seconds / ours.seconds:.2f} times as fast as Vowpal Wabbit",
            theirs.seconds >= 2 * ours.seconds,
        ),
        (f"wide, one pass: {ours.peak:.0f} MiB", ours.peak <= 1024),
        default_target("wide", data, default),
        (
            f"wide: the estimated gaps are {ratios[0]:.2f} and {ratios[1]:.2f} times the measured",
            all(1 / 3 < ratio < 3 for ratio in ratios),
        ),
    ]


def workers(folder: Path) -> list[tuple[str, bool]]:
    """Who does the first pass. The smaller data is learned in turn, and the larger is long enough for rounds."""
    data, spent = do("wide_files", folder, 3_000_000, None), []
    print("wide, the first pass on two workers, in CPU seconds")
    for copies in (8, 30):
        spent.append(seconds := do("first_pass_seconds", data, copies))
        print(f"  {3 * copies}M rows: the coordinator {seconds[0]:.1f}, the workers {seconds[1]:.1f}")
    few, many = (own / (own + theirs) for own, theirs in spent)
    return [(f"wide, first pass: the coordinator's share of the CPU is {few:.0%}, then {many:.0%}", many < few / 2)]


def grown(folder: Path, repeats: int) -> list[tuple[str, bool]]:
    small, data = do("wide_files", folder, 3_000_000, None), do("wide_files", folder, 30_000_000, GROWN)
    entries = [one_pass(small, "fitonce, one pass, 3M rows"), one_pass(data, "fitonce, one pass"), by_default(data, 1)]
    before, ours, default, *_ = race("wide grown, 30M rows", [*entries, *vowpal_wabbit(data, 1)], repeats)
    own, best = excesses(data)
    # A model's own seconds leave out the start of Python, which would flatter the longer fit.
    whole, inner = (
        ours.seconds / before.seconds / 10,
        do("seconds", f"{data}.model") / do("seconds", f"{small}.model") / 10,
    )
    return [
        default_target("grown", data, default),
        (f"grown, one pass: {ours.peak:.0f} MiB", ours.peak <= 1024),
        (
            f"grown, one pass: a row takes {whole:.2f} times as long, {inner:.2f} past start-up",
            max(whole, inner) <= 1.5,
        ),
        (f"grown, one pass: {own / best:.3f} of the excess of Vowpal Wabbit's best", own < best),
    ]


def fashion(folder: Path, repeats: int, images: Path) -> list[tuple[str, bool]]:
    targets = []
    for kind in ("float64", "float32"):
        train, test = do("fashion_files", folder, images, kind)
        exact = do("converged_accuracy", *do("fashion_files", folder, images, "float32"))
        model = ["y ~ X", "--family", "multinomial", "--l2", "1", "--passes", "1", "--keep-rows", "4096", "--quiet"]
        ours = Entry("fitonce, one pass", [*FITONCE, "fit", train, *model, "--out", f"{train}.model"], may_doubt=True)
        race(f"Fashion-MNIST, {kind}, a first run", [ours], 1)
        accuracy = do("accuracy", f"{train}.model", test)
        steps = do("steps_to_reach", train, test, accuracy)
        entries = [replace(ours, times=[], peak=0.0), Entry(f"L-BFGS, {steps} iterations", [*PEER, train, steps])]
        ours, theirs = race(f"Fashion-MNIST, {kind}", entries, repeats)
        targets += [
            (f"Fashion-MNIST, {kind}: accuracy {accuracy:.2%}, the batch fit's {exact:.2%}", accuracy >= exact - 0.005),
            (
                f"Fashion-MNIST, {kind}: {theirs.seconds / ours.seconds:.2f} times as fast",
                theirs.seconds >= 3 * ours.seconds,
            ),
        ]
    return targets


def a9a(libsvm: Path) -> list[tuple[str, bool]]:
    own, peer = do("a9a_losses", libsvm)
    return [(f"a9a: test log loss {own:.5f}, and LIBLINEAR's {peer:.5f}", own <= 1.002 * peer)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="wide,workers,grown,fashion,a9a")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--images", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--libsvm", type=Path, default=Path(__file__).parents[2] / "shared/data/libsvm")
    given = parser.parse_args()
    (folder := given.folder.absolute()).mkdir(parents=True, exist_ok=True)
    parts = {
        "wide": partial(wide, folder, given.repeats),
        "workers": partial(workers, folder),
        "grown": partial(grown, folder, given.repeats),
        "fashion": partial(fashion, folder, given.repeats, given.images),
        "a9a": partial(a9a, given.libsvm),
    }
    return verdicts([target for name in given.only.split(",") for target in parts[name]()])


if __name__ == "__main__":
    sys.exit(main())
