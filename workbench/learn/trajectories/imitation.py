"""Fit a network to the inputs along given paths.

The objective is the integral of (v - v_path)' R (v - v_path) over the path's cost, averaged over the paths. Along an
optimal path, that is to second order the share by which the error raises the cost.
"""

import numpy as np

from workbench import progress
from workbench.experiment.optimal.collocation import Path
from workbench.learn.marquardt import Objective, Residuals, Term, blocks, minimise
from workbench.learn.trajectories.network import Activations, Network
from workbench.learn.trajectories.rollout import Simulation

_STEPS = 80
_PROGRESS = 0.02
# Between the paths only this penalty holds the network. The lighter one is for a fit that has proved too smooth.
_WEIGHT_PENALTIES = (1e-5, 3e-7)
_FEWEST_SAMPLES = 2500
_ROWS_PER_WEIGHT = 6
_ON_LIMIT = 1e-3  # an interior-point solver stops about this share of the stroke short of a limit


def imitate(
    network: Network,
    simulation: Simulation,
    paths: list[Path],
    shares: np.ndarray,
    closely: bool,
    rng: np.random.Generator,
) -> Network:
    """`shares` are the paths' weights. Where a path's input is on a limit, asking for more than that is no error."""
    progress.report(f"fitting a network of {network.units} units to the trajectories")
    unit = network.plant.unit
    states = np.vstack([path.states_at(simulation.times) for path in paths])
    targets = np.vstack([path.inputs_at(simulation.times) for path in paths])
    weights = np.outer(shares / shares.sum() / [path.cost for path in paths], simulation.quadrature).ravel()
    count = max(_FEWEST_SAMPLES, _ROWS_PER_WEIGHT * network.weights.size // len(unit.v))
    chosen, weights = _thinned(weights, (states**2).sum(1), count, rng)
    states = states[chosen]
    targets = targets[chosen]
    ceilings = np.where(targets > unit.input_high - _ON_LIMIT * network.stroke, targets, np.inf)
    floors = np.where(targets < unit.input_low + _ON_LIMIT * network.stroke, targets, -np.inf)
    factor = np.linalg.cholesky(simulation.problem.input_cost.r)

    def term(rows: slice) -> Term:
        sizes = np.sqrt(weights[rows])[:, None]

        def residuals(tried: np.ndarray) -> Residuals:
            activations = Activations(network.with_weights(tried), states[rows, None])
            inputs = activations.inputs[:, 0]
            counted = sizes * ((floors[rows] <= inputs) & (inputs <= ceilings[rows]))

            def jacobian() -> np.ndarray:
                return np.vstack([activations.weight_slopes((counted * column)[:, None]) for column in factor.T]).T

            return ((counted * (inputs - targets[rows])) @ factor).ravel("F"), jacobian

        return residuals

    objective = Objective([term(rows) for rows in blocks(len(states))], _WEIGHT_PENALTIES[closely])
    return network.with_weights(minimise(objective, network.weights.ravel(), _STEPS, _PROGRESS).weights)


def _thinned(weights: np.ndarray, sizes: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """At most `count` samples, drawn by weight times size, with new weights that keep every expected sum."""
    chances = weights * sizes / (weights @ sizes)
    drawn = np.searchsorted(np.cumsum(chances)[:-1], (np.arange(count) + rng.random()) / count)
    chosen, repeats = np.unique(drawn, return_counts=True)
    return chosen, weights[chosen] * repeats / (count * chances[chosen])
