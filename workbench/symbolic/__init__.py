"""Derivations: the linear-quadratic regulator, symmetries, bases and the HJB equation."""
