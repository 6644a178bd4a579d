"""Why a proof cannot be attempted."""


class Unprovable(Exception):
    """The message says why in plain words, and becomes the `reason` of the result."""


class Unsuitable(Exception):
    """Sums of squares cannot be used. The message completes "they do not apply, because ..."."""
