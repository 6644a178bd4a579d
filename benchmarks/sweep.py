"""Sweeps of the pendulum: the gain from a second worker, and peak memory against the number of runs.

    python benchmarks/sweep.py [--scale SHARE]

Each figure is the whole command in a fresh process, with its imports, its workers' start and its report, on a warm
cache. The gain is by the wall clock, so it needs two idle cores.
"""

import argparse
import os
import tempfile
from pathlib import Path

from _process import Usage, run_python

MODEL = Path(__file__).resolve().parents[1] / "models" / "pendulum.py"
SWEEPS = {"fixed controller": (["--noise", "0", "0.01"], 40_000), "relearning": (["--relearn"], 150)}


def sweep(folder: Path, options: list[str], runs: int, workers: int) -> Usage:
    words = [str(MODEL), "--vary", "m=0.5:1.5", "l=0.4:0.6", *options, f"--runs={runs}", f"--workers={workers}"]
    usage = run_python(["-m", "workbench", "sweep", *words, "--fresh"], folder, folder / "cache")
    if usage.status not in (0, 1) or "Report:" not in usage.output:
        raise SystemExit(usage.output)
    return usage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of runs")
    scale = parser.parse_args().scale
    print(f"Load average before starting: {os.getloadavg()[0]:.1f}\n")
    print("| Sweep | Runs | One worker | Two workers | Gain | Peak memory | The same at a tenth of the runs |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name, (options, count) in SWEEPS.items():
            runs = max(20, round(count * scale))
            sweep(Path(folder), options, 2, 1)
            few, one, two = (sweep(Path(folder), options, *pair) for pair in ((runs // 10, 1), (runs, 1), (runs, 2)))
            times = f"{one.wall:.1f} s | {two.wall:.1f} s | {one.wall / two.wall:.2f}x"
            print(f"| {name} | {runs} | {times} | {one.megabytes:.0f} MB | {few.megabytes:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
