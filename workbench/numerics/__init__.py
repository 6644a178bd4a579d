"""Boxes and their corners, rays and monomials: plain numerics that know nothing of plants."""
