"""Affine forms of a graph's nodes, with exact coefficients."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy as sp


@dataclass(frozen=True)
class Form:
    """The sum of coefficient * node, with exact coefficients. Node 0 is the number one."""

    terms: tuple[tuple[int, sp.Expr], ...] = ()

    @staticmethod
    def node(index: int) -> Form:
        return Form(((index, sp.S.One),))

    @staticmethod
    def sum(forms: Iterable[Form | Any]) -> Form:
        merged: dict[int, sp.Expr] = {}
        for form in forms:
            for node, coefficient in form.terms if isinstance(form, Form) else ((0, sp.S(form)),):
                merged[node] = merged[node] + coefficient if node in merged else coefficient
        return Form(tuple((node, merged[node]) for node in sorted(merged) if merged[node] != 0))

    @cached_property
    def constant(self) -> sp.Expr | None:
        """Its value, if it is a number."""
        return None if any(node for node, _ in self.terms) else sp.Add(*(c for _, c in self.terms))

    def __add__(self, other: Form | Any) -> Form:
        return Form.sum([self, other])

    def __sub__(self, other: Form | Any) -> Form:
        return Form.sum([self, other * -1])

    def __mul__(self, factor: Any) -> Form:
        return Form(tuple((node, coefficient * factor) for node, coefficient in self.terms if factor != 0))


ZERO = Form()
ONE = Form.node(0)


def nearest_float(number: sp.Expr) -> float:
    """NaN unless it is real."""
    if number.is_Rational and abs(number.p) < number.q * 10**300:
        return float(number.p / number.q)
    return float(number.evalf(25)) if number.is_real else math.nan
