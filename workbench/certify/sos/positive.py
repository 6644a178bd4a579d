"""Propose a certificate, and check it."""

import math
from collections.abc import Sequence

from workbench.certify.budget import Budget
from workbench.certify.sos.check import holds
from workbench.certify.sos.polynomials import Polynomial
from workbench.certify.sos.solve import find_factors
from workbench.certify.sos.template import smallest_template


def is_positive(
    target: Polynomial, constraints: Sequence[Polynomial], budget: Budget, extra: int = 0, largest: float = math.inf
) -> bool:
    """Whether the target is proved positive wherever no constraint is negative, except perhaps at the origin.

    The certificate is `extra` degrees above the smallest, and is not looked for if a block would exceed `largest`.
    """
    template = smallest_template(target, constraints, extra)
    if template is None or max(template.sizes) > largest:
        return False
    factors = find_factors(template, budget)
    return factors is not None and holds(template, factors)
