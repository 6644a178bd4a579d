"""Learners for discrete plants, which all work from a batch of transitions."""
