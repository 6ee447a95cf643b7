"""Design matrices from a covariate formula and a table, with a serializable encoder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import types as formula_types

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.data.encoding.factors import Factor, FactorState, is_missing
from bayesnet.data.labels import column
from bayesnet.errors import InputError, format_examples
from bayesnet.stats.projection import compute_ols_residual

MAX_FORMULA_LENGTH = 10_000
MAX_TERM_COUNT = 1000
MAX_PRODUCTS_PER_TERM = 8
CONSTANT_TOLERANCE = 1e-12  # the range of a constant column, relative to its magnitude
COLLINEARITY_TOLERANCE = 1e-7  # the residual norm of a collinear column, relative to its norm


@dataclass
class DesignEncoder:
    """A covariate formula and the state that it estimated from the training data.

    Every field is a JSON value, and the field names are keys of saved fits.

    Attributes:
        formula: The right-hand side of the formula, or "" for an intercept only.
        states: By factor, its levels, its mean and standard deviation, or its spline knots.
        kept: The names of the design's columns, without the constant and collinear ones.
    """

    formula: str
    states: dict[str, FactorState] = field(default_factory=dict)
    kept: list[str] = field(default_factory=list)

    @classmethod
    def from_covariates(cls, covariates: str | Sequence[str] | None) -> "DesignEncoder":
        """Create an unfitted encoder from `covariates`, a formula or a list of column names."""
        if not isinstance(covariates, str):
            names = [] if covariates is None else covariates
            covariates = " + ".join(
                name if name.isidentifier() else f"`{name}`" for name in map(str, names)
            )
        return cls(covariates.replace("\N{NO-BREAK SPACE}", " ").strip().removeprefix("~").strip())

    def list_input_columns(self) -> list[str]:
        """Return the distinct table columns that the formula reads."""
        factors = [factor for term in self._parse_terms() for factor in term]
        return list(dict.fromkeys(name for factor in factors for name in factor.columns))

    def find_missing_values(self, table: pd.DataFrame) -> dict[str, BoolArray]:
        """Map each column of `table` that the formula reads to a mask of its missing values."""
        return {name: is_missing(column(table, name)) for name in self.list_input_columns()}

    def fit_columns(self, table: pd.DataFrame) -> list[str]:
        """Estimate `states` and select the design's columns, in place.

        Args:
            table: The analyzed rows, with no missing covariate.

        Returns:
            A note for each constant or collinear column that is excluded.
        """
        full_design = self._build_full_design(table)
        self.kept = []
        notes = []
        basis = np.zeros((len(full_design), 0))
        for name, values in full_design.items():
            centered = values.to_numpy() - (values.mean() if self.kept else 0)
            # The second projection removes the rounding error of the first.
            residual = compute_ols_residual(compute_ols_residual(centered, basis), basis)
            if self.kept and np.ptp(values) <= CONSTANT_TOLERANCE * np.abs(values).max():
                notes.append(f"The covariate {name} is constant, and is excluded.")
            elif np.linalg.norm(residual) <= COLLINEARITY_TOLERANCE * np.linalg.norm(centered):
                previous = full_design[self.kept[1:]] - full_design[self.kept[1:]].mean()
                coefficients = np.abs(np.linalg.lstsq(previous / previous.std(), centered)[0])
                collinear_names = format_examples(
                    previous.columns[coefficients > 1e-5 * coefficients.max()]
                )
                notes.append(
                    f"The covariate {name} is collinear with {collinear_names}, and is excluded."
                )
            else:
                self.kept.append(str(name))
                basis = np.column_stack([basis, residual / np.linalg.norm(residual)])
        for text, state in self.states.items():
            if len(state.get("levels", ())) == 1:
                notes.append(f"The covariate {text} is constant, and is excluded.")
        return notes

    def build_design(self, table: pd.DataFrame) -> Float64Array:
        """Encode `table` as in training, intercept first, shape (row_count, column_count)."""
        for name, missing_mask in self.find_missing_values(table).items():
            if missing_mask.any():
                raise InputError(
                    f"Column {name!r} has no value for "
                    f"{format_examples(table.index[missing_mask])}."
                )
        return self._build_full_design(table)[self.kept].to_numpy()

    def _parse_terms(self) -> list[list[Factor]]:
        if not self.formula:
            return []
        # The parser expands products and powers, so their size is limited before parsing.
        outside_calls = re.sub(r"\w\((?:[^()]|\([^()]*\))*\)|\{[^{}]*\}", "", self.formula)
        product_count = max(part.count("*") for part in outside_calls.split("+"))
        if (
            len(self.formula) > MAX_FORMULA_LENGTH
            or product_count > MAX_PRODUCTS_PER_TERM
            or re.search(r"(\^|\*\*)\s*([4-9]|\d\d)", outside_calls)
        ):
            raise InputError(
                "The covariate formula has too many terms. Use interactions of lower order."
            )
        power = re.search(r"([\w.]+|`[^`]*`)\s*(\^|\*\*)\s*(\d)", outside_calls)
        if power:
            raise InputError(
                f"In a formula, {power[0]} is only {power[1]}. Write I({power[1]}**{power[3]})."
            )
        try:
            formula = Formula(self.formula)
            if not isinstance(formula, SimpleFormula) or len(formula) > MAX_TERM_COUNT:
                raise InputError(
                    f"Write covariates as a sum, like 'age + C(site)', not {self.formula!r}."
                )
            terms = [
                [
                    Factor(factor.expr, factor.eval_method.value == "lookup")
                    for factor in term.factors
                    if factor.eval_method.value != "literal"
                ]
                for term in formula
            ]
        except (FormulaicError, SyntaxError, RecursionError) as error:
            raise InputError(
                f"The formula {self.formula!r} cannot be read: {str(error).splitlines()[0]} Join "
                "terms with +, and put `backticks` around a name with spaces or other symbols."
            ) from error
        return [term for term in terms if term]

    def _build_full_design(self, table: pd.DataFrame) -> pd.DataFrame:
        """Evaluate the factors here, so that formulaic only codes contrasts and interactions."""
        terms = self._parse_terms()
        values = {
            factor.text: factor.compute_values(table, self.states.setdefault(factor.text, {}))
            for term in terms
            for factor in term
        }
        bases = {text: value for text, value in values.items() if isinstance(value, dict)}
        frame = pd.DataFrame(
            {text: value for text, value in values.items() if text not in bases},
            index=range(len(table)),
        )
        lookups = [formula_types.Term([formula_types.Factor("1", eval_method="literal")])] + [
            formula_types.Term(
                [formula_types.Factor(factor.text, eval_method="lookup") for factor in term]
            )
            for term in terms
        ]
        return pd.DataFrame(Formula(lookups).get_model_matrix(frame, context=bases), dtype=float)
