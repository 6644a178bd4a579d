"""The page of a derivation."""

from typing import Any

from workbench.model.names import listing
from workbench.model.text import assignment, text
from workbench.report.model import adjustment_blocks, dynamics_rows, shown
from workbench.report.page import Block, Equations, Page, Section, Table, number, unused_name
from workbench.studies.derive import Derivation

_SHOWN_SYMMETRIES = 8  # they form a group, which can have a thousand members


def derivation_page(result: Derivation) -> Page:
    """Dynamics, linearisation, bases, the equation and any reference solutions."""
    plant = result.problem.plant
    form = "next x" if plant.dt else "x'"
    split = "f(x) + g(x) u" if plant.is_affine else "f(x, u), which is not affine in the inputs"
    rows = [("f", shown(result.f)), ("g", shown(result.g))] if plant.is_affine else dynamics_rows(plant)
    dynamics: list[Block] = [
        f"{form} = {split}, with x = ({listing(plant.x)}) and u = ({listing(plant.u)}).",
        Equations([*rows, ("running cost", result.problem.written_cost)]),
        f"At rest: {assignment(plant.x + plant.u, plant.x_rest + plant.u_rest)}.",
        *adjustment_blocks(plant, result.problem),
    ]
    names = "ABQRNPK" if result.N.any() else "ABQRPK"
    x = plant.x
    u = plant.u
    axes = {"A": (x, x), "B": (x, u), "Q": (x, x), "R": (u, u), "N": (x, u), "P": (x, x), "K": (u, x)}
    matrices = [Table.of_matrix(unused_name(name, plant), getattr(result, name), *axes[name]) for name in names]
    sections = [
        Section("Dynamics", dynamics),
        Section("Linearisation and LQR", [*matrices, Equations(list(result.lqr_policy.items()))]),
        _bases(result),
        _equation(result),
        *_references(result),
    ]
    return Page(result.name, "derivation", sections, plant=plant)


def _bases(result: Derivation) -> Section:
    flips = "; ".join(f"({listing(states)})" for states in result.symmetries[:_SHOWN_SYMMETRIES])
    blocks: list[Block] = [f"The problem is unchanged when these change sign about rest: {flips}."] if flips else []
    source = f"of degree {result.degree}" if result.degree else "as declared"
    rows: list[list[Any]] = [[function, *row] for function, row in zip(result.value_basis, result.gradients.tolist())]
    header = ["Function", *(f"d/d{x}" for x in result.problem.plant.x)]
    blocks.append(Table(header, rows, f"Value basis {source}, with its gradients: {len(rows)} functions."))
    for u, basis in result.policy_basis.items():
        blocks.append(f"Actor basis of {u}, {len(basis)} functions: {listing(text(e, 6) for e in basis)}.")
    return Section("Bases", blocks)


def _equation(result: Derivation) -> Section:
    h = unused_name("H", result.problem.plant)
    v = result.value_name
    blocks: list[Block] = [f"0 = min over u of {h}, with u within its limits.", Equations([(h, shown(result.hjb))])]
    if result.greedy_policy:
        blocks += [
            f"{v}_x is the slope of the value {v} in x. Away from the limits, {h} is least at:",
            Equations([(u, shown(law)) for u, law in result.greedy_policy.items()]),
        ]
    return Section("HJB equation", blocks)


def _references(result: Derivation) -> list[Section]:
    problem = result.problem
    sections = []
    if result.check is not None:
        rows = [(result.value_name, problem.exact_value), *(result.exact_policy or {}).items()]
        sections.append(
            Section("Exact solution", [Equations(rows), f"{result.check.status.capitalize()}: {result.check.reason}"])
        )
    if series := result.series:
        solution = Equations([(result.value_name, series.value), *series.policy.items()])
        sections.append(Section(f"Series solution to degree {series.degree}", [solution, "It holds only near rest."]))
    if result.trajectories:
        costs = [
            [
                assignment(problem.plant.x, path.states[0], 6),
                number(path.cost, 7),
                number(path.policy_cost, 7),
                "yes" if path.converged else "no",
            ]
            for path in result.trajectories
        ]
        table = Table(["Start", "Best cost found", "Starting policy", "Converged"], costs, "Tested, not proved.")
        sections.append(Section("Direct trajectory optimisation", [table]))
    return sections
