"""The stated size limits."""

from workbench.errors import InputError

# Past these, proofs and dense regressions take hours, and exact powers of numbers fill the memory.
MAX_STATES = 16
MAX_INPUTS = 16
MAX_BASIS = 1000
MAX_EXPONENT = 1000
MAX_OPERATIONS = 1_000_000  # in one expression, with each shared part counted once
WIDTHS = (1e-15, 1e15)  # of a state's domain


def check_size(count: int, limit: int, what: str, remedy: str) -> None:
    """Refuse more than `limit` of `what`."""
    if count > limit:
        raise InputError(f"There are {count} {what}, and the limit is {limit}. {remedy}")
