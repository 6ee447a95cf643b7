"""A compiled parser for many text matrices that share one layout.

The general parser reads the first file. A later file that differs from it only in the matrix values
is parsed here. Any other file falls back to the general parser, which reports all errors.

pyarrow.csv takes 2 to 13 times as long on matrices of 84 to 200 nodes, so it is not used.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.runtime.jit import compile_kernel

ByteArray = NDArray[np.uint8]

_PLACEHOLDER = 0  # replaces each number in a template
_NEWLINE = ord("\n")
_HASH = ord("#")
_SPACE = ord(" ")
_PLUS = ord("+")
_MINUS = ord("-")
_POINT = ord(".")
_ZERO = ord("0")
_NINE = ord("9")
_EXPONENT_MARK = ord("e")
_LOWERCASE_BIT = 32
_IS_DELIMITER = np.isin(np.arange(256), list(b" \t\r\n,;"))
# Tokens of up to three bytes, as big-endian integers.
_NAN_TOKENS = np.array([int.from_bytes(token) for token in (b"n/a", b"nan", b"na")])
_INFINITY_TOKEN = int.from_bytes(b"inf")
_MAX_SIGNIFICANT_DIGITS = 19  # fit in uint64
_MAX_EXPONENT = 60
# Each power of ten as the sum of two floats, so that 19 digits round correctly.
_POWERS_OF_TEN = np.array(
    [
        (float(power), float(power - Fraction(float(power))))
        for power in (Fraction(10) ** k for k in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1))
    ]
)
_SPLIT_FACTOR = 134217729.0  # 2²⁷ + 1, which splits a float64 into two halves


@dataclass(frozen=True)
class MatrixLayout:
    """The content of a text file apart from its matrix values."""

    template: bytes  # the text with `_PLACEHOLDER` for each number
    is_matrix_value: BoolArray  # per number in the file
    numeric_labels: Float64Array  # the other numbers
    node_count: int

    @classmethod
    def from_example(cls, content: bytes, matrix: Float64Array) -> Self | None:
        """Infer the layout of a file that the general parser has read.

        Args:
            content: The bytes of the file.
            matrix: Its values, shape (node_count, node_count).

        Returns:
            The layout, or None unless the last lines of the file end in the rows of `matrix`.
        """
        node_count = len(matrix)
        template, numbers = _tokenize_content(content)
        counts_per_line = np.array([line.count(_PLACEHOLDER) for line in template.split(b"\n")])
        is_matrix_value = np.zeros(numbers.size, bool)
        for stop in np.cumsum(counts_per_line)[counts_per_line > 0][-node_count:]:
            is_matrix_value[max(stop - node_count, 0) : stop] = True
        # With a text or empty cell in the matrix, equal values could conceal a misalignment.
        has_full_rows = np.all(counts_per_line[counts_per_line > 0][-node_count:] >= node_count)
        values = numbers[is_matrix_value]
        if has_full_rows and np.array_equal(values, matrix.ravel(), equal_nan=True):
            return cls(template, is_matrix_value, numbers[~is_matrix_value], node_count)
        return None

    def parse_matrix(self, content: bytes) -> Float64Array | None:
        """Return the (node_count, node_count) matrix in `content`, or None for another layout."""
        template, numbers = _tokenize_content(content)
        if template != self.template:
            return None
        if self.numeric_labels.size:
            labels = numbers[~self.is_matrix_value]
            if not np.array_equal(labels, self.numeric_labels, equal_nan=True):
                return None
            numbers = numbers[self.is_matrix_value]
        return numbers.reshape(self.node_count, self.node_count)


def _tokenize_content(content: bytes) -> tuple[bytes, Float64Array]:
    """Return the template and the numbers of `content`."""
    if b"\0" in content:  # UTF-16 or binary
        return b"", np.zeros(0)
    text = np.frombuffer(content + b"\n", np.uint8)
    template = np.empty(len(content) + 1, np.uint8)
    numbers = np.empty(len(content) // 2 + 1)
    template_size, number_count = _scan_text(text, template, numbers)
    return template[:template_size].tobytes(), numbers[:number_count]


@compile_kernel()
def _scan_text(text: ByteArray, template: ByteArray, numbers: Float64Array) -> tuple[int, int]:
    """Separate text into its numbers and a template, dropping comments and repeated spaces.

    Args:
        text: Bytes that end in a newline, shape (byte_count,).
        template: Output buffer, shape (byte_count,).
        numbers: Output buffer of at least byte_count // 2 elements.

    Returns:
        The numbers of elements written to `template` and to `numbers`.
    """
    offset = 0
    template_size = 0
    number_count = 0
    while offset < text.size:
        if (
            text[offset] == _HASH
            and (offset == 0 or text[offset - 1] == _NEWLINE)
            and text[offset + 1] == _SPACE
        ):
            while text[offset] != _NEWLINE:  # comments differ from file to file
                offset += 1
            offset += 1
        elif _IS_DELIMITER[text[offset]]:
            if (
                text[offset] != _SPACE
                or template_size == 0
                or template[template_size - 1] != _SPACE
            ):
                template[template_size] = text[offset]
                template_size += 1
            offset += 1
        else:
            value, stop = _parse_number(text, offset)
            if stop > offset and _IS_DELIMITER[text[stop]]:
                numbers[number_count] = value
                number_count += 1
                template[template_size] = _PLACEHOLDER
                template_size += 1
                offset = stop
            else:
                while not _IS_DELIMITER[text[offset]]:
                    template[template_size] = text[offset]
                    template_size += 1
                    offset += 1
    return template_size, number_count


@compile_kernel(inline="always")
def _parse_number(text: ByteArray, start: int) -> tuple[float, int]:
    """Parse one decimal number, infinity or missing-value token.

    Args:
        text: Bytes that end in a newline, shape (byte_count,).
        start: The offset of the first byte.

    Returns:
        The value, and the offset after it. That offset equals `start` if parsing fails.
    """
    sign = -1.0 if text[start] == _MINUS else 1.0
    digits_start = start + (text[start] == _MINUS)
    offset = digits_start
    significand = np.uint64(0)
    significant_digits = 0
    point_offset = -1
    while True:
        digit = np.uint64(text[np.uint64(offset)]) - np.uint64(_ZERO)
        if digit < np.uint64(10):
            significand = significand * np.uint64(10) + digit
            significant_digits += significand != np.uint64(0)
        elif text[np.uint64(offset)] == _POINT and point_offset < 0:
            point_offset = offset
        else:
            break
        offset += 1
    if offset == digits_start:
        token = 0
        while offset < digits_start + 3 and not _IS_DELIMITER[text[offset]]:
            token = token << 8 | text[offset] | _LOWERCASE_BIT
            offset += 1
        if token == _INFINITY_TOKEN:
            return sign * np.inf, offset
        return np.nan, offset if digits_start == start and token in _NAN_TOKENS else start
    exponent = 0
    if point_offset >= 0:
        exponent = point_offset + 1 - offset
    if offset - digits_start == (point_offset >= 0):  # a decimal point without digits
        return np.nan, start
    if text[offset] | _LOWERCASE_BIT == _EXPONENT_MARK:
        is_negative = text[offset + 1] == _MINUS
        exponent_start = offset + 1 + (is_negative or text[offset + 1] == _PLUS)
        offset = exponent_start
        magnitude = 0
        while _ZERO <= text[offset] <= _NINE and offset < exponent_start + 4:
            magnitude = 10 * magnitude + text[offset] - _ZERO
            offset += 1
        exponent += -magnitude if is_negative else magnitude
        offset = start if offset == exponent_start else offset
    if significant_digits > _MAX_SIGNIFICANT_DIGITS or abs(exponent) > _MAX_EXPONENT:
        return np.nan, start
    return sign * _scale_by_power_of_ten(significand, exponent), offset


@compile_kernel(inline="always")
def _scale_by_power_of_ten(significand: np.uint64, exponent: int) -> float:
    """Return `significand` × 10 ** `exponent`, computed in double-double precision."""
    if significand < np.uint64(2**53) and -22 <= exponent <= 0:  # both exact, so one rounding
        return float(np.int64(significand)) / _POWERS_OF_TEN[_MAX_EXPONENT - exponent, 0]
    power = _POWERS_OF_TEN[_MAX_EXPONENT + exponent, 0]
    power_error = _POWERS_OF_TEN[_MAX_EXPONENT + exponent, 1]
    value = float(significand)
    value_error = float(np.int64(significand - np.uint64(value)))
    # Dekker's exact product of `value` and `power`.
    scaled_value = value * _SPLIT_FACTOR
    scaled_power = power * _SPLIT_FACTOR
    value_high = scaled_value - (scaled_value - value)
    power_high = scaled_power - (scaled_power - power)
    value_low = value - value_high
    power_low = power - power_high
    product = value * power
    product_error = (
        value_high * power_high
        - product
        + value_high * power_low
        + value_low * power_high
        + value_low * power_low
    )
    return product + (product_error + value * power_error + value_error * power)
