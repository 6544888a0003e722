"""HCL's arithmetic, which is binary floating point with 512 bits.

A number is held as the shortest decimal that stands for its binary value, since that is how HCL prints it.
"""

import math
import operator
from collections.abc import Callable
from decimal import Context
from fractions import Fraction

from nomad_ci.hcl import budget, values
from nomad_ci.hcl.nodes import HclError
from nomad_ci.hcl.values import Number, Value, to_number

_BITS = 512
_MOST_DIGITS = 160
_STEPS_FOR_ROUNDING = 8
_STEPS_FOR_A_FRACTION = 100  # beside its roundings, of which there are about a dozen


def binary(number: Number) -> Fraction:
    """The nearest number that HCL can hold."""
    budget.charge(_STEPS_FOR_ROUNDING)
    size = abs(Fraction(number))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    if size >= Fraction(2) ** exponent:
        exponent += 1
    scale = Fraction(2) ** (_BITS - exponent)
    return round(number * scale) / scale


def _shortest(number: Fraction) -> Number:
    def with_digits(digits: int) -> Fraction:
        return Fraction(Context(prec=digits).divide(number.numerator, number.denominator))

    fewest, most = 1, _MOST_DIGITS
    while fewest < most:
        middle = (fewest + most) // 2
        if binary(with_digits(middle)) == number:
            most = middle
        else:
            fewest = middle + 1
    return values.tidy(with_digits(most))


def _divide(left: Number, right: Number) -> Fraction:
    if right == 0:
        raise HclError("a number is divided by zero")
    return Fraction(left) / right


def _remainder(left: Number, right: Number) -> Number:
    if right == 0:
        return left
    return left - binary(right * math.trunc(binary(_divide(left, right))))


OPERATORS: dict[str, Callable[[Number, Number], Number]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": _remainder,
}


def calculate(symbol: str, left: Value, right: Value) -> Number:
    first, second = to_number(left), to_number(right)
    if isinstance(first, int) and isinstance(second, int):
        exact = OPERATORS[symbol](first, second)
        if exact.denominator == 1 and exact.numerator.bit_length() <= _BITS:
            return exact.numerator
    budget.charge(_STEPS_FOR_A_FRACTION)
    return _shortest(binary(OPERATORS[symbol](binary(first), binary(second))))
