"""Whole jobs: each is one call that returns a named result, and one command."""
