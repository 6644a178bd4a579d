"""The controller in Python and in C."""
