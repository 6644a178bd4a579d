"""The time to declare a dense model from Kane's method, beside the time that sympy takes to derive it.

    python benchmarks/declaring.py [--links 2 5 7] [--verify 3]

The model is a cart with a chain of inverted pendulums, so 5 links give 12 states and 7 give 16. Declaring is the Plant
and the Problem, with all their checks. Times are CPU seconds, each in a fresh process, with the imports left out.

Then `verify` runs on the triple pendulum from an empty cache, beside just importing the libraries that it stands on.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import sympy as sp
from _process import run_python
from main_job import IMPORTS
from sympy.physics import mechanics as me

from workbench import Plant, Problem


def chain(links: int) -> tuple[dict[sp.Expr, sp.Expr], sp.Expr, dict[sp.Symbol, float]]:
    """The dynamics, the force on the cart, and the parameters."""
    q = me.dynamicsymbols(f"q:{links + 1}")
    w = me.dynamicsymbols(f"w:{links + 1}")
    force = me.dynamicsymbols("force")
    masses = sp.symbols(f"m:{links + 1}")
    lengths = sp.symbols(f"l:{links}")
    ground = me.ReferenceFrame("N")
    origin = me.Point("O")
    origin.set_vel(ground, 0)
    points = [origin.locatenew("cart", q[0] * ground.x)]
    for angle, length in zip(q[1:], lengths):
        points.append(points[-1].locatenew("bob", length * (sp.sin(angle) * ground.x + sp.cos(angle) * ground.y)))
    speeds = {position.diff(): speed for position, speed in zip(q, w)}
    for point in points:
        point.set_vel(ground, point.pos_from(origin).dt(ground).subs(speeds))
    kane = me.KanesMethod(ground, q, w, [rate - speed for rate, speed in speeds.items()])
    loads = [(points[0], force * ground.x), *((p, -9.81 * mass * ground.y) for p, mass in zip(points, masses))]
    kane.kanes_equations([me.Particle(p.name, p, mass) for p, mass in zip(points, masses)], loads)
    parameters = dict.fromkeys(masses, 0.2) | dict.fromkeys(lengths, 0.4) | {masses[0]: 1}
    return dict(zip([*q, *w], kane.rhs())), force, parameters


def posed(dynamics: dict[sp.Expr, sp.Expr], force: sp.Expr, parameters: dict[sp.Symbol, float]) -> Problem:
    """Within 0.5 of upright in each position, and within 2 in each speed."""
    reaches = [0.5] * (len(dynamics) // 2) + [2] * (len(dynamics) // 2)
    domain = {state: (-reach, reach) for state, reach in zip(dynamics, reaches)}
    plant = Plant(dynamics, [force], domain=domain, parameters=parameters)
    return Problem(plant, sum(symbol**2 for symbol in [*dynamics, force]))


def measure(links: int) -> tuple[float, float]:
    began = time.process_time()
    model = chain(links)
    derived = time.process_time()
    posed(*model)
    return derived - began, time.process_time() - derived


def verify(links: int) -> None:
    model = f"""
import sys
sys.path.insert(0, {str(Path(__file__).resolve().parent)!r})
from declaring import chain, posed
problem = posed(*chain({links}))
"""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.py").write_text(model)
        imports = run_python(IMPORTS, folder, folder / "cache")
        usage = run_python(["-m", "workbench", "verify", "model.py"], folder, folder / "cache")
    if usage.status:
        raise SystemExit(usage.output)
    print(
        f"\n`verify` with {links} links: {usage.wall:.0f} s, or {usage.wall / imports.wall:.0f} times the imports."
        f" In CPU time {usage.cpu:.0f} s and {usage.cpu / imports.cpu:.0f} times. {usage.megabytes:.0f} MB."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--links", nargs="+", type=int, default=[2, 5, 7])
    parser.add_argument("--verify", nargs="*", type=int, default=[3], help="numbers of links")
    options = parser.parse_args()
    print("| States | sympy derives | workbench declares | Ratio |\n|---|---|---|---|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for links in options.links:
            deriving, declaring = fresh.submit(measure, links).result()
            print(
                f"| {2 * links + 2} | {deriving:.2f} s | {declaring:.2f} s | {declaring / deriving:.1f} |", flush=True
            )
    for links in options.verify:
        verify(links)


if __name__ == "__main__":
    main()
