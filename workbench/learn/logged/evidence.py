"""TRANSITION: use `learn_from_data`."""

gather = widths = None
