"""Binary floating-point formats: rounding to them, and writing their values as MLIR does."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

# Which bit patterns are not finite numbers.
Specials = Literal["ieee", "nan is all ones", "nan is minus zero", "none"]


class FloatFormat(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: Specials = "ieee"
    signed: bool = True
    explicit_leading_bit: bool = False

    @property
    def width(self) -> int:
        return self.signed + self.exponent_bits + self.explicit_leading_bit + self.fraction_bits

    def encode(self, value: float) -> int:
        """The bits of the nearest value, ties to even."""
        negative = self.signed and math.copysign(1, value) < 0
        if math.isnan(value) or (value < 0 and not self.signed):
            return self._nan()
        if math.isinf(value):
            return self._overflow(negative)
        return self._round(negative, *abs(value).as_integer_ratio())

    def decode(self, bits: int) -> float:
        negative, magnitude = self._split(bits)
        if not self._is_finite(negative, magnitude):
            infinite = self.specials == "ieee" and magnitude == self._largest() + 1
            value = math.inf if infinite else math.nan
        else:
            significand, exponent = self._exact(magnitude)
            try:
                value = math.ldexp(significand, exponent)
            except OverflowError:
                value = math.inf
        return -value if negative else value

    def spell(self, bits: int) -> str:
        """Six digits if they identify the value, else all that matter, else hexadecimal."""
        negative, magnitude = self._split(bits)
        if self._is_finite(negative, magnitude):
            sign = "-" * negative
            significand, exponent = self._exact(magnitude)
            if not significand:
                return f"{sign}0.000000e+00"
            digits, power = _decimal_digits(significand, exponent, 6)
            scale = 10 ** abs(power)
            ratio = (int(digits) * scale, 1) if power >= 0 else (int(digits), scale)
            if self._round(negative, *ratio) == bits:
                return f"{sign}{digits[0]}.{digits[1:]:0<6}e{power + len(digits) - 1:+03}"
            precision = 2 + (self.fraction_bits + 1) * 59 // 196
            text = _positional_or_scientific(
                *_decimal_digits(significand, exponent, precision), precision
            )
            if "." in text:
                return sign + text
        return f"0x{bits:X}"

    def _split(self, bits: int) -> tuple[bool, int]:
        """The sign, and the exponent and fraction fields as one number."""
        negative = self.signed and bool(bits >> (self.width - 1))
        exponent = bits >> (self.fraction_bits + self.explicit_leading_bit)
        exponent &= (1 << self.exponent_bits) - 1
        return negative, exponent << self.fraction_bits | bits & ((1 << self.fraction_bits) - 1)

    def _join(self, negative: bool, magnitude: int) -> int:
        if self.explicit_leading_bit:
            exponent, fraction = divmod(magnitude, 1 << self.fraction_bits)
            magnitude = (exponent << 1 | bool(exponent)) << self.fraction_bits | fraction
        return negative << (self.width - 1) | magnitude

    def _largest(self) -> int:
        reserved = {"ieee": 1 << self.fraction_bits, "nan is all ones": 1}.get(self.specials, 0)
        return (1 << (self.exponent_bits + self.fraction_bits)) - 1 - reserved

    def _is_finite(self, negative: bool, magnitude: int) -> bool:
        if self.specials == "nan is minus zero":
            return magnitude > 0 or not negative
        return magnitude <= self._largest()

    def _nan(self) -> int:
        if self.specials == "nan is minus zero":
            return self._join(True, 0)
        quiet = 1 << (self.fraction_bits - 1) if self.specials == "ieee" else 0
        return self._join(False, self._largest() + (self.specials != "none") + quiet)

    def _overflow(self, negative: bool) -> int:
        if self.specials == "nan is minus zero":
            return self._nan()
        return self._join(negative, self._largest() + (self.specials != "none"))

    def _exact(self, magnitude: int) -> tuple[int, int]:
        """The value as `significand * 2**exponent`."""
        exponent, fraction = divmod(magnitude, 1 << self.fraction_bits)
        if exponent or not self.fraction_bits:
            return fraction | 1 << self.fraction_bits, exponent - self.bias - self.fraction_bits
        return fraction, 1 - self.bias - self.fraction_bits

    def _round(self, negative: bool, numerator: int, denominator: int) -> int:
        exponent = numerator.bit_length() - denominator.bit_length()
        exponent -= numerator << max(-exponent, 0) < denominator << max(exponent, 0)
        lowest = bool(self.fraction_bits) - self.bias
        exponent = max(exponent, lowest) if numerator else lowest
        shift = self.fraction_bits - exponent
        divisor = denominator << max(-shift, 0)
        significand, rest = divmod(numerator << max(shift, 0), divisor)
        significand += 2 * rest + significand % 2 > divisor
        # A significand that rounded up to the next power of two carries into the exponent.
        magnitude = max(((exponent + self.bias - 1) << self.fraction_bits) + significand, 0)
        if magnitude > self._largest():
            return self._overflow(negative)
        has_minus_zero = self.specials != "nan is minus zero"
        return self._join(negative and (magnitude > 0 or has_minus_zero), magnitude)


def _decimal_digits(significand: int, exponent: int, precision: int) -> tuple[str, int]:
    """At most `precision` digits and their power of ten, cut and rounded as MLIR does it."""
    zeros = (significand & -significand).bit_length() - 1
    significand, exponent = significand >> zeros, exponent + zeros
    whole = significand << exponent if exponent >= 0 else significand * 5**-exponent
    surplus_bits = whole.bit_length() - (precision * 196 + 58) // 59
    cut = max(surplus_bits, 0) * 59 // 196
    whole //= 10**cut
    if (extra := len(str(whole)) - precision) > 0:
        whole = (whole // 10 ** (extra - 1) + 5) // 10
        cut += extra
    digits = str(whole).rstrip("0")
    return digits, min(exponent, 0) + cut + len(str(whole)) - len(digits)


def _positional_or_scientific(digits: str, power: int, precision: int) -> str:
    leading = power + len(digits) - 1
    if power > 3 or leading < -3 or (power >= 0 and leading >= precision):
        return f"{digits[0]}.{digits[1:] or 0}E{leading:+}"
    if power >= 0:
        return digits + "0" * power
    padded = digits.zfill(1 - power)
    return f"{padded[:power]}.{padded[power:]}"


FORMATS = {
    "f4E2M1FN": FloatFormat(2, 1, 1, "none"),
    "f6E2M3FN": FloatFormat(2, 3, 1, "none"),
    "f6E3M2FN": FloatFormat(3, 2, 3, "none"),
    "f8E3M4": FloatFormat(3, 4, 3),
    "f8E4M3": FloatFormat(4, 3, 7),
    "f8E4M3FN": FloatFormat(4, 3, 7, "nan is all ones"),
    "f8E4M3FNUZ": FloatFormat(4, 3, 8, "nan is minus zero"),
    "f8E4M3B11FNUZ": FloatFormat(4, 3, 11, "nan is minus zero"),
    "f8E5M2": FloatFormat(5, 2, 15),
    "f8E5M2FNUZ": FloatFormat(5, 2, 16, "nan is minus zero"),
    "f8E5M3FNU": FloatFormat(5, 3, 15, "nan is all ones", signed=False),
    "f8E8M0FNU": FloatFormat(8, 0, 127, "nan is all ones", signed=False),
    "bf16": FloatFormat(8, 7, 127),
    "f16": FloatFormat(5, 10, 15),
    "tf32": FloatFormat(8, 10, 127),
    "f32": FloatFormat(8, 23, 127),
    "f64": FloatFormat(11, 52, 1023),
    "f80": FloatFormat(15, 63, 16383, explicit_leading_bit=True),
    "f128": FloatFormat(15, 112, 16383),
}
