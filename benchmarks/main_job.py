"""`workbench verify models/pendulum.py`, beside the time it takes just to import the libraries that it stands on."""

import statistics
import tempfile
from pathlib import Path

from _process import run_python

MODEL = Path(__file__).resolve().parent.parent / "models" / "pendulum.py"
IMPORTS = ["-c", "import sympy, casadi, cvxpy, scipy.linalg, matplotlib.pyplot"]
VERIFY = ["-m", "workbench", "verify", str(MODEL)]
ROUNDS = 5


def main():
    rows = {"importing the libraries": IMPORTS, "verify, empty cache": VERIFY, "verify, warm cache": VERIFY}
    runs = {name: [] for name in rows}
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            for name, arguments in rows.items():
                runs[name].append(usage := run_python(arguments, Path(folder), Path(folder, "cache")))
                if usage.status:
                    raise SystemExit(usage.output)
    seconds = {name: statistics.median(usage.wall for usage in usages) for name, usages in runs.items()}
    print(f"| Median of {ROUNDS} | Seconds | Times the imports | Peak MB |\n|---|---|---|---|")
    for name, usages in runs.items():
        ratio = seconds[name] / seconds["importing the libraries"]
        print(f"| {name} | {seconds[name]:.2f} | {ratio:.1f} | {max(usage.megabytes for usage in usages):.0f} |")


if __name__ == "__main__":
    main()
