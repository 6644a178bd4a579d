"""C for the sums <a, b> of `series`, in which a Taylor step spends most of its time.

A plain loop loads two numbers for each product, and the processor can multiply twice as fast as that feeds it. So the
sums are formed for two orders at once, from the same loads. The higher one then lacks only its first and last products,
which need the order between them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_SIDE_BY_SIDE = 9  # sums in one loop. Each takes three of the 32 vector registers


class Sum(NamedTuple):
    """The sum of a[j] b[k-j] over 0 < j < k, or if `weighted` of j a[j] b[k-j]. `a` and `b` are columns of `c`."""

    a: int
    b: int
    weighted: bool

    def left(self, row: str) -> str:
        """C for the first factor, from a row whose order is `weight`."""
        return f"(weight*{row}[{self.a}])" if self.weighted else f"{row}[{self.a}]"


def declare(sums: Sequence[Sum]) -> str:
    """C that declares `s0`, `s1` and so on, and gives them their values at order 1."""
    return " ".join(f"V s{i}={{0}}, partial{i}={{0}};" for i in range(len(sums)))


def advance(sums: Sequence[Sum]) -> str:
    """C that takes the sums to order k + 1, once `c` has order k in the row `now`."""
    if not sums:
        return ""
    groups = np.array_split(range(len(sums)), math.ceil(len(sums) / _SIDE_BY_SIDE))
    loops = [_two_orders({i: sums[i] for i in group}) for group in groups]
    ends = [f"s{i}=partial{i}+c[1][{s.a}]*now[{s.b}]+{s.left('now')}*c[1][{s.b}];" for i, s in enumerate(sums)]
    return "\n".join(["if (k&1) {", *loops, "} else { const V weight=degree;", *ends, "}"])


def _two_orders(sums: dict[int, Sum]) -> str:
    """Each `b[k+1-j]` serves the order k + 1 in one turn of the loop, and the order k + 2 in the next."""
    carried = dict.fromkeys(s.b for s in sums.values())
    lines = ["{", *(f"V b{b}=now[{b}];" for b in carried)]
    lines += [f"s{i}=c[1][{s.a}]*b{s.b}; partial{i}=ALL(0);" for i, s in sums.items()]
    lines += ["for (long long j=2;j<=k;j++) { const V *up=c[j], *down=c[k+1-j], weight=ALL(whole[j]);"]
    for b in carried:
        lefts = {i: s.left("up") for i, s in sums.items() if s.b == b}
        lines += [f"partial{i}+={left}*b{b};" for i, left in lefts.items()]
        lines += [f"b{b}=down[{b}];"]
        lines += [f"s{i}+={left}*b{b};" for i, left in lefts.items()]
    return "\n".join([*lines, "} }"])
