"""Enclosures: bounds on a function over many boxes at once, which hold through every rounding error."""
