"""Errors that always push the same way share one column, as all those of a network do on the input that it drives."""

import numpy as np

from workbench.certify.flow.sets import FLOOR, SLACK, row_sums

_DIGITS = 9  # to which two directions must agree in each sample


class Bundles:
    """Samples of the gains, of shape (samples, outputs, operations), say which are parallel. They only propose."""

    def __init__(self, samples: np.ndarray) -> None:
        self._probe = np.random.default_rng(0).uniform(1, 2, samples.shape[1])  # no direction is at right angles to it
        with np.errstate(all="ignore"):
            directions = samples / (self._probe @ samples)[:, None]
        keys = np.round(directions, _DIGITS).reshape(samples.shape[0] * samples.shape[1], -1).T + 0.0
        names = [key.tobytes() if np.isfinite(key).all() else b"%d" % place for place, key in enumerate(keys)]
        places = {name: place for place, name in enumerate(dict.fromkeys(names))}
        self._bundle = np.array([places[name] for name in names], int)
        self._members = 1.0 * (self._bundle[:, None] == np.arange(len(places)))

    def __call__(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fewer columns, and a box, that hold all that these do. Each is a multiple of its bundle's plus a residual."""
        leaders = (columns * np.sign(self._probe @ columns)[:, None]) @ self._members
        own = leaders[..., self._bundle]
        multiples = np.einsum("lik,lik->lk", columns, own) / (np.einsum("lik,lik->lk", own, own) + FLOOR**4)
        bundled = leaders * (abs(multiples) @ self._members)[:, None]
        residuals = row_sums(abs(columns - own * multiples[:, None]))
        return bundled, residuals + SLACK * (residuals + row_sums(abs(bundled)))
