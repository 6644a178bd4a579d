"""A learned network as its layers, and the rounds in which it was trained."""

import numpy as np

from workbench.learn.trajectories.learner import NetworkRecord
from workbench.learn.trajectories.network import Network
from workbench.report.page import Block, Table, percentage, unused_name


def network_blocks(network: Network) -> list[Block]:
    """The formula once, and a table for each layer."""
    plant = network.plant
    layers = network.layers()
    a, b, c, d, g, h, w = (unused_name(letter, plant) for letter in "AbCdGhW")
    units = [f"unit {k}" for k in range(1, network.units + 1)]
    limited = (
        ", clipped to the input limits" if np.isfinite([plant.unit.input_low, plant.unit.input_high]).any() else ""
    )
    return [
        f"A network with one hidden layer of {network.units} gated units. With {d} the states' distance from rest, the "
        f"units are {h} = tanh({a}{d} + {b}) · {c}{d}, entry by entry. The inputs are their resting values plus "
        f"{w}′{h} − {g}{d}{limited}. Learning, below, says where it hands over to the starting policy.",
        Table.of_matrix(a, np.column_stack([layers.gates, layers.biases]), units, [*plant.x, b], "The gates."),
        Table.of_matrix(c, layers.lines, units, plant.x, "What the gates let through."),
        Table.of_matrix(w, layers.outer, units, plant.u, "The output layer."),
        Table.of_matrix(g, layers.gain, plant.u, plant.x, "The direct gain."),
    ]


def training_blocks(record: NetworkRecord) -> list[Block]:
    """A row for each round."""
    rows = [
        [
            f"{each.network.units}{' (kept)' if each.network is record.network else ''}",
            "fit, then descent" if each.fitted else "descent",
            percentage(each.excess, 2) if np.isfinite(each.excess) else "fails",
            each.missed,
            each.lost,
        ]
        for each in record.rounds
    ]
    header = ["Units", "Training", "Above its best trajectories", "Required starts missed", "Other starts lost"]
    caption = (
        f"It optimised {record.trajectories} trajectories on the declared model, and improved the network by "
        "Gauss-Newton steps on the closed-loop cost. These figures guided the training, so they are no test of it."
    )
    return [Table(header, rows, caption)]
