"""TRANSITION: use `learn_from_data`."""

LogSearch = None
