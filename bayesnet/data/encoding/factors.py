"""Evaluation of one factor of a formula, such as `C(site)` or `bs(age, df=4)`.

Formulas come from study files and saved fits, so they are never executed as Python. Their syntax
tree is interpreted, and any operator or function that this module does not list is rejected.
"""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import basis_spline, natural_cubic_spline
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.data.labels import column
from bayesnet.errors import InputError, build_unknown_name_error, format_examples
from bayesnet.io.names import map_to_modal_spelling, normalize_label, normalize_name
from bayesnet.io.text.columns import parse_numeric_column
from bayesnet.io.text.numbers import MISSING_VALUE_TOKENS, parse_numbers

type FactorState = dict[str, Any]  # JSON values estimated from the training data
type FactorValues = Float64Array | pd.Categorical | dict[int, Float64Array]

MAX_BASIS_COLUMNS = 30  # of one spline or polynomial
ARITHMETIC_OPERATORS: dict[type, Callable] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
ELEMENTWISE_FUNCTIONS: dict[str, Callable] = {
    "I": np.positive,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
}
CATEGORICAL_FUNCTIONS = ("C", "factor")
RESCALING_FUNCTIONS = ("center", "scale")
BASIS_FUNCTIONS = ("bs", "cr", "ns", "poly")


class Factor:
    """A parsed and validated factor.

    Args:
        text: The factor's expression.
        is_column: `text` is a literal column name, which is not parsed.

    Attributes:
        columns: The names of the table columns that the factor reads.
    """

    def __init__(self, text: str, is_column: bool) -> None:
        self.text = text
        self.columns: list[str] = []
        quoted: dict[str, str] = {}

        def replace_quoted_name(match: re.Match[str]) -> str:
            name = f"_quoted_{len(quoted)}"
            quoted[name] = match[1]
            return name

        self._quoted = quoted
        source = re.sub("`([^`]*)`", replace_quoted_name, text)
        if is_column:
            self._tree: ast.expr = ast.Name(text)
        else:
            # ^ binds more loosely than + in Python, so it is replaced before parsing.
            self._tree = ast.parse(source.replace("^", "**").strip(), mode="eval").body
        self._validate_node(self._tree, outermost=True)

    def compute_values(self, table: pd.DataFrame, state: FactorState) -> FactorValues:
        """Evaluate the factor.

        Args:
            table: The rows to encode, with no missing value in `columns`.
            state: The training state. If empty, it is estimated from `table`, in place.

        Returns:
            Numbers or categories, shape (row_count,), or the columns of a basis by index.
        """
        tree = self._tree
        name = self._get_column_name(tree)
        if name is not None:
            values = column(table, name)
            if "levels" in state or (not state and not is_numeric_column(values)):
                return encode_categories(values, state)
        function = _get_function_name(tree) if isinstance(tree, ast.Call) else None
        if isinstance(tree, ast.Call) and function in CATEGORICAL_FUNCTIONS:
            return encode_categories(column(table, self.columns[0]), state)

        state["numeric"] = True
        is_standardized = (
            isinstance(tree, ast.Call) and function in RESCALING_FUNCTIONS + BASIS_FUNCTIONS
        )
        with np.errstate(all="ignore"):
            argument = tree.args[0] if is_standardized else tree  # type: ignore[attr-defined]
            x = self._evaluate_node(argument, table) * np.ones(len(table))
        if not np.isfinite(x).all():
            raise InputError(
                f"{self.text} is not finite for {format_examples(table.index[~np.isfinite(x)])}."
            )
        if not is_standardized:
            return x
        mean, sd = state.setdefault("standard", [float(x.mean()), float(x.std()) or 1.0])
        z = (x - mean) / (1 if function == "center" else sd)
        if function in RESCALING_FUNCTIONS:
            return z
        return _build_basis(str(function), z, self._parse_basis_size(tree), state)  # type: ignore[arg-type]

    def _get_column_name(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Name):
            return self._quoted.get(node.id, node.id)
        if not isinstance(node, ast.Attribute):
            return None
        prefix = self._get_column_name(node.value)
        return f"{prefix}.{node.attr}" if prefix else None  # R's names, such as x.mni

    def _validate_node(self, node: ast.expr, outermost: bool = False) -> None:
        """Reject `node` unless it is arithmetic on columns, and append those to `columns`."""
        name = self._get_column_name(node)
        if name is not None:
            self.columns.append(name)
            return
        match node:
            case ast.Constant(value=int() | float()):
                pass
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                self._validate_node(operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in ARITHMETIC_OPERATORS:
                self._validate_node(left)
                self._validate_node(right)
            case ast.Call(args=[first, *_]):
                function = _get_function_name(node)
                valid_names = [
                    *ELEMENTWISE_FUNCTIONS,
                    *(
                        CATEGORICAL_FUNCTIONS + RESCALING_FUNCTIONS + BASIS_FUNCTIONS
                        if outermost
                        else ()
                    ),
                ]
                if function not in valid_names:
                    raise build_unknown_name_error(
                        f"function in {self.text}:", function, valid_names
                    )
                if function in BASIS_FUNCTIONS:
                    self._parse_basis_size(node)
                elif (
                    len(node.args) > 1
                    or node.keywords
                    or (function in CATEGORICAL_FUNCTIONS and not self._get_column_name(first))
                ):
                    raise InputError(
                        f"In {self.text}, {function}() takes one column and no options."
                    )
                self._validate_node(first)
            case _:
                raise InputError(
                    f"{self.text} is not allowed in a formula. Use column names, arithmetic "
                    "inside I(), C(), log(), poly(), bs() or cr()."
                )

    def _parse_basis_size(self, call: ast.Call) -> int:
        """Return the number of columns that a spline or polynomial `call` requests."""
        keyword_values = [
            keyword.value
            for keyword in call.keywords
            if keyword.arg == ("degree" if _get_function_name(call) == "poly" else "df")
        ]
        match [*call.args[1:], *keyword_values]:
            case [ast.Constant(value=int(count))] if len(keyword_values) == len(call.keywords):
                if (
                    {"bs": 3, "poly": 1}.get(_get_function_name(call), 2)
                    <= count
                    <= MAX_BASIS_COLUMNS
                ):
                    return count
        raise InputError(
            f"Write {self.text} like bs(age, df=4), cr(age, df=3) or poly(age, 2), "
            f"with at most {MAX_BASIS_COLUMNS} columns, and at least 3 for bs."
        )

    def _evaluate_node(self, node: ast.expr, table: pd.DataFrame) -> Any:
        match node:
            case ast.Constant(value=int(value) | float(value)):
                return np.float64(value)
            case ast.UnaryOp(operand=operand):
                return -self._evaluate_node(operand, table)
            case ast.BinOp(left=left, op=op, right=right):
                return ARITHMETIC_OPERATORS[type(op)](
                    self._evaluate_node(left, table), self._evaluate_node(right, table)
                )
            case ast.Call(args=[argument]):
                return ELEMENTWISE_FUNCTIONS[_get_function_name(node)](
                    self._evaluate_node(argument, table)
                )
        return parse_numeric_column(column(table, str(self._get_column_name(node))))


def is_missing(values: pd.Series) -> BoolArray:
    """Return a mask of the missing entries of `values`, including tokens such as "n/a"."""
    if pd.api.types.is_numeric_dtype(values):
        return values.isna().to_numpy(copy=True)
    return np.array(
        [normalize_label(value).lower() in MISSING_VALUE_TOKENS for value in values], bool
    )


def _get_function_name(call: ast.Call) -> str:
    return ast.unparse(call.func).removeprefix("np.")


def is_numeric_column(values: pd.Series) -> bool:
    """Return whether most `values` are numbers, so that one typo does not make ages categorical."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return False
    if pd.api.types.is_numeric_dtype(values):
        return True
    return bool(parse_numbers([normalize_label(value) for value in values], ".")[1].mean() < 0.5)


def encode_categories(values: pd.Series, state: FactorState) -> pd.Categorical:
    """Encode a column as categories.

    Levels that differ only in letter case are merged, unless all do, as AA, Aa and aa do.

    Args:
        values: The column, without missing values.
        state: Its "levels" are used if present, and otherwise set from `values`, in place.
    """
    labels = [normalize_label(value) for value in values]
    if "levels" not in state:
        modal_spellings = set(map_to_modal_spelling(labels).values())
        levels = sorted(
            modal_spellings if len(modal_spellings) > 1 else set(labels),
            key=lambda level: (normalize_name(level), level),
        )
        if len(levels) > max(len(labels) / 2, 10):
            raise InputError(
                f"Column {values.name!r} has {len(levels)} different values among {len(labels)} "
                f"subjects ({format_examples(levels, 3)}): too many for categories. If they are "
                "dates or measurements, convert them to numbers."
            )
        state["levels"] = levels
    levels = state["levels"]
    code_by_level = {normalize_name(level): k for k, level in enumerate(levels)}
    code_by_level |= {level: k for k, level in enumerate(levels)}
    codes = np.array(
        [code_by_level.get(label, code_by_level.get(normalize_name(label), -1)) for label in labels]
    )
    if (codes < 0).any():
        raise build_unknown_name_error(f"level of {values.name!r}:", labels[codes.argmin()], levels)
    return pd.Categorical.from_codes(codes, levels)


def _build_basis(
    function: str, z: Float64Array, column_count: int, state: FactorState
) -> dict[int, NDArray]:
    if function == "poly":
        return {power: z**power for power in range(1, column_count + 1)}
    spline_state = state.setdefault("spline", {})
    if function == "bs":
        return dict(basis_spline(z, df=column_count, extrapolation="extend", _state=spline_state))
    # The column_count + 1 columns sum to the intercept, so the first is dropped.
    columns = dict(natural_cubic_spline(z, df=column_count + 1, _state=spline_state))
    return dict(list(columns.items())[1:])
