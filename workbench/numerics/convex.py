"""Solve a cvxpy problem whose answer is only a proposal, for the caller to check."""

import signal
import warnings
from typing import Any

_SCS_INTERRUPTED = -5  # SCS_SIGINT in its C interface


def solve_convex(problem: Any, solver: str = "CLARABEL", **options: Any) -> bool:
    """As `problem.solve`, but silent about an inaccurate answer, and False if the solver fails.

    Clarabel gets one thread, so that its answer does not depend on the machine. SCS takes Ctrl-C for itself, which
    `problem.solve` reports as any other failure, so the solver's own status is read and the signal is passed on.
    """
    from cvxpy import SolverError

    if solver == "CLARABEL":
        options["max_threads"] = 1
    try:
        with warnings.catch_warnings(action="ignore"):
            data, chain, inverse = problem.get_problem_data(solver, solver_opts=options)
            solution = chain.solve_via_data(problem, data, solver_opts=options)
            if solver == "SCS" and solution["info"]["status_val"] == _SCS_INTERRUPTED:
                signal.raise_signal(signal.SIGINT)
            problem.unpack_results(solution, chain, inverse)
    except SolverError:
        return False
    return True
