"""Whole commands by the wall clock, beside the time it takes just to import the libraries that they stand on.

The pendulum is the median of several rounds. Each harder model is run once, from an empty cache.
"""

import statistics
import tempfile
from pathlib import Path

from _process import run_python

MODELS = Path(__file__).resolve().parent.parent / "models"
IMPORTS = ["-c", "import sympy, casadi, cvxpy, scipy.linalg, matplotlib.pyplot"]
VERIFY = ["-m", "workbench", "verify", str(MODELS / "pendulum.py")]
ROUNDS = 5
ON_ENCODERS = """
hardware = wb.Hardware(period=0.02, delay=0.02, sensors={p: 0.0002, theta: 0.0005})
starts = {p: (-0.3, 0.3), v: (-0.3, 0.3), theta: (-0.1, 0.1), omega: (-0.3, 0.3)}
requirements = wb.Requirements(starts=starts, accuracy={p: 0.15, theta: 0.02}, settling_time=8)
"""


def harder_models():
    """Name -> the command and the model's text."""
    cart_pole = (MODELS / "cart_pole.py").read_text()
    limited = cart_pole.replace("parameters=", "input_limits={force: (-10, 10)}, parameters=")
    return {
        "certify, Laub-Loomis": ("certify", (MODELS / "laub_loomis.py").read_text()),
        "verify, cart-pole on encoders": ("verify", limited + ON_ENCODERS),
    }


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
    for name, (command, text) in harder_models().items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.py").write_text(text)
            usage = run_python(["-m", "workbench", command, "model.py"], Path(folder), Path(folder, "cache"))
        if usage.status:
            raise SystemExit(usage.output)
        ratio = usage.wall / seconds["importing the libraries"]
        print(f"| {name} | {usage.wall:.2f} | {ratio:.1f} | {usage.megabytes:.0f} |")


if __name__ == "__main__":
    main()
