"""Learning from long logs of the linear cart-pole with 1% sensor noise, beside pandas.read_csv on the same file.

    python benchmarks/logs.py [--rows 100000 1000000]

Each row is a fresh process on one core, and each time is the least CPU time of three runs. `learn` goes from the
samples in memory to the controller with its error bars. `read` is workbench's own checked reading of the file, and
`check` is the comparison with the declared model. Peak memory is the whole process's, imports included.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

import workbench as wb
from workbench.stages import Stages
from workbench.studies.logs import examine_log

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from recordings import cart_pole, cart_pole_log, cart_pole_matrices, noisy, riccati

STAGES = ("pandas", "reading the log", "learning", "comparing the model with the log")


class CpuStages(Stages):
    def __init__(self) -> None:
        super().__init__()
        self.cpu: dict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        began = time.process_time()
        with super().__call__(activity):
            yield
        self.cpu[activity] += time.process_time() - began


def write(rows: int, path: Path) -> None:
    np.savetxt(path, noisy(cart_pole_log(rows, 0.002), 0.01, 4), "%.12g", ",", header="t,p,v,th,w,u", comments="")


def once(path: Path) -> list[float]:
    stage, gain = CpuStages(), riccati(*cart_pole_matrices())[1]
    with stage("pandas"):
        pd.read_csv(path)
    study = examine_log(cart_pole(), path, wb.OffPolicy(), stage=stage)
    return [*(stage.cpu[name] for name in STAGES), np.linalg.norm(study.K - gain) / np.linalg.norm(gain)]


def measure(path: Path) -> str:
    pandas, read, learn, check, error = np.min([once(path) for _ in range(3)], axis=0)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return (
        f"{pandas:.3f} | {read:.3f} | {learn:.3f} | {check:.3f} | {learn / pandas:.1f} | {error:.0e} | {megabytes:.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    counts = parser.parse_args().rows
    print("| Rows | read_csv (s) | read (s) | learn (s) | check (s) | learn / read_csv | Gain error | Peak MB |")
    print("|---" * 8 + "|")
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        for rows in counts:
            path = Path(folder, "log.csv")
            pool.submit(write, rows, path).result()
            print(f"| {rows} | {pool.submit(measure, path).result()} |", flush=True)


if __name__ == "__main__":
    main()
