"""The units that headings declare, and their sizes in SI."""

import math
import re

_PREFIXES = {"n": 1e-9, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "m": 1e-3, "k": 1e3}
_PREFIXED = ("s", "m", "rad", "N", "Nm", "V", "A", "W", "J", "Pa", "Hz", "T", "Wb", "mol")
_SPELT_PREFIXES = {"": 1.0, "nano": 1e-9, "micro": 1e-6, "milli": 1e-3, "centi": 1e-2, "kilo": 1e3}
_SPELT = ("second", "sec", "metre", "meter", "radian", "newton", "volt", "amp", "ampere", "watt", "pascal")

SECONDS = {
    **{prefix + "s": size for prefix, size in _PREFIXES.items()},
    **{prefix + word: size for prefix, size in _PREFIXES.items() for word in ("sec", "secs")},
    **{
        prefix + word: size for prefix, size in _SPELT_PREFIXES.items() for word in ("second", "seconds", "sec", "secs")
    },
    "s": 1.0,
    "millis": 1e-3,
    "micros": 1e-6,
    "nanos": 1e-9,
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
# Models are commonly written in these too, so they stand as they are. The pair is the factor and shift to SI.
CUSTOMARY = {
    **dict.fromkeys(("%", "percent"), (0.01, 0.0)),
    **dict.fromkeys(("°c", "degc", "deg c", "c", "celsius", "℃"), (1.0, 273.15)),
}
_SIZES = {
    **SECONDS,
    **dict.fromkeys((*_PREFIXED, "1", "-", "K", "kelvin", "kg", "pu"), 1.0),
    **{prefix + unit: size for prefix, size in _PREFIXES.items() for unit in _PREFIXED},
    **{start + word + end: size for start, size in _SPELT_PREFIXES.items() for word in _SPELT for end in ("", "s")},
    **dict.fromkeys(("deg", "degree", "degrees", "°", "dps"), math.pi / 180),
    **dict.fromkeys(("rev", "revs", "turn", "turns", "rps"), 2 * math.pi),
    **dict.fromkeys(("L", "l"), 1e-3),
    **dict.fromkeys(("mL", "ml"), 1e-6),
    "rpm": math.pi / 30,
    "cm": 1e-2,
    "in": 0.0254,
    "ft": 0.3048,
    "bar": 1e5,
    "mbar": 1e2,
    "hPa": 1e2,
    "MPa": 1e6,
    "psi": 6894.757293168,
}
# After an underscore only these are units: `x_m` and `v_a` are more often names.
SUFFIXES = ("rad", "deg", "dps", "rpm", "mm", "cm", "ma", "mv", "kpa", "bar")
_POWER = re.compile(r"(.+?)\^?(-?[1-4])?")


def size_in_si(unit: str) -> float | None:
    """What one of a unit such as `deg/s` or `N*mm` is in SI, or None if it is not known."""
    size = 1.0
    plain = unit.replace("²", "2").replace("³", "3").replace("**", "^")
    for index, group in enumerate(plain.split("/")):
        for word in re.findall(r"[^\s*·.()]+", group):
            parts = _POWER.fullmatch(word)
            base = _size_of_word(parts[1]) if parts else None
            if parts is None or base is None:
                return None
            size *= base ** (int(parts[2] or 1) * (-1 if index else 1))
    return size


def _size_of_word(word: str) -> float | None:
    """As written or, for a file in capitals, in the one letter case that makes it a unit."""
    if word in _SIZES:
        return _SIZES[word]
    sizes = {size for unit, size in _SIZES.items() if unit.casefold() == word.casefold()}
    return sizes.pop() if len(sizes) == 1 else None
