"""Kubernetes' notation for an amount of a resource."""

import re
from fractions import Fraction

_QUANTITY = re.compile(r"\+?(\d+\.?\d*|\.\d+)(?:([KMGTPE]i)|([numkMGTPE])|[eE]([+-]?\d\d?))?")


def quantity(text: str) -> Fraction | None:
    """Read an amount such as 500m or 1Gi. Return None if it is not one, or is below zero."""
    if not (found := _QUANTITY.fullmatch(text)):
        return None
    number, binary, decimal, exponent = found.groups()
    if binary:
        return Fraction(number) * (1 << 10 * "_KMGTPE".index(binary[0]))
    power = 3 * ("num_kMGTPE".index(decimal) - 3) if decimal else int(exponent or 0)
    return Fraction(number) * Fraction(10) ** power
