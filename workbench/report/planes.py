"""Pictures of the state space: the whole of it for one or two states, and slices through the equilibrium above that."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from workbench.codegen import Law
from workbench.model import Plant
from workbench.numerics.rays import piece_crossing
from workbench.report.charts import chart, heat_map
from workbench.report.page import Block

_MOST_PLANES = 4


@dataclass(frozen=True)
class Plane:
    """Two states that vary while the others are at rest, or the one state of a scalar plant."""

    plant: Plant
    axes: tuple[int, ...]

    @property
    def note(self) -> str:
        """For a caption."""
        return " The other states are at rest." if len(self.plant.x) > 2 else ""

    def embed(self, coordinates: np.ndarray) -> np.ndarray:
        """Points of the plane as whole points, in unit coordinates."""
        points = np.zeros((*coordinates.shape[:-1], len(self.plant.x)))
        points[..., self.axes] = coordinates
        return points

    def shown(self, points: np.ndarray) -> np.ndarray:
        """Whole points in the user's units, with one leading row for each axis."""
        return np.moveaxis(self.plant.unit.states(points)[..., self.axes], -1, 0)

    def grid(self, count: int, low: np.ndarray | None = None, high: np.ndarray | None = None) -> np.ndarray:
        """Whole points over the domain, or over another box."""
        low, high = self.plant.unit.low if low is None else low, self.plant.unit.high if high is None else high
        lines = [np.linspace(low[k], high[k], count) for k in self.axes]
        return self.embed(np.stack(np.meshgrid(*lines), axis=-1))

    def outline(self, function: Law, level: float) -> np.ndarray:
        """Where rays from the equilibrium leave the piece of the level set around it."""
        directions = np.array([[-1.0], [1.0]])
        if len(self.axes) == 2:
            count = len(self.plant.x)
            curvature = (
                function.jacobian().jacobian()(np.zeros(count)).reshape(count, count)[np.ix_(self.axes, self.axes)]
            )
            sizes, turn = np.linalg.eigh(np.nan_to_num(curvature))
            stretch = turn / np.sqrt(np.maximum(sizes, 1e-8 * sizes.max()) if sizes.max() > 0 else 1)
            angles = np.linspace(0, 2 * np.pi, 181)
            directions = np.column_stack([np.cos(angles), np.sin(angles)]) @ stretch.T
        rays = self.embed(directions)
        rays /= self.plant.unit.reach(rays)[:, None]
        return np.asarray(rays * piece_crossing(function, rays, level)[:, None])

    @contextmanager
    def chart(self, blocks: list[Block], caption: str, height: str) -> Iterator[Axes]:
        """Axes named after the states. A scalar plant has `height` upward."""
        names = [self.plant.x[k].name for k in self.axes]
        with chart(blocks, caption + self.note, names[0], [*names, height][1]) as axes:
            yield axes

    def field(
        self,
        blocks: list[Block],
        caption: str,
        function: Callable[[np.ndarray], np.ndarray],
        box: tuple[np.ndarray, np.ndarray] | tuple[()] = (),
        logarithmic: bool = False,
    ) -> None:
        """Add a picture of a function from points to numbers."""
        points = self.grid(40 if len(self.axes) == 2 else 200, *box)
        values = function(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])
        with self.chart(blocks, caption, "size" if logarithmic else "error") as axes:
            if len(self.axes) == 2:
                heat_map(axes, self.shown(points), values, logarithmic)
            else:
                axes.plot(self.shown(points)[0], values)


def planes(plant: Plant) -> list[Plane]:
    """Pairs of states that drive each other most, such as a position and its velocity, until all are shown."""
    count = len(plant.x)
    if count <= 2:
        return [Plane(plant, tuple(range(count)))]
    coupling = abs(plant.unit.linearisation.a) * (1 - np.eye(count))
    shares = coupling / (coupling.sum(1, keepdims=True) + 1e-300)
    pairs, left = list[Plane](), set(range(count))
    while left and len(pairs) < _MOST_PLANES:
        first = min(left)
        second = max(sorted(left - {first} or set(range(count)) - {first}), key=lambda k: shares[first, k])
        pairs.append(Plane(plant, (min(first, second), max(first, second))))
        left -= {first, second}
    return pairs
