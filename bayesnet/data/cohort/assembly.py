"""The `Cohort` of every model, and the exclusions and covariate encoding that assemble one.

The subclasses in `cross_sectional`, `longitudinal` and `tabular` add the inputs of one kind of
model. Each joins its inputs with `join_sources`, and then applies this module's functions.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.data.cohort.join import JoinResult
from bayesnet.data.encoding.design_matrix import DesignEncoder
from bayesnet.data.encoding.factors import is_missing
from bayesnet.data.labels import column
from bayesnet.errors import InputError
from bayesnet.io.paths import prefix_errors_with_path
from bayesnet.stats.projection import compute_design_basis
from bayesnet.stats.relatedness import count_families

# The minimum of subject_count - column_count. With fewer, a test has too few permutations.
MIN_DEGREES_OF_FREEDOM = 8
EXCLUSIONS_KEY = "Left out"  # in `Cohort.describe`; saved fits store it

type SubjectSelection = IndexArray | BoolArray


@dataclass(frozen=True, kw_only=True)
class Cohort:
    """The analyzed subjects, with their covariates and families.

    Attributes:
        ids: Subject IDs, shape (subject_count,).
        families: Each subject's family, numbered from 0, shape (subject_count,).
        design: Design matrix with the intercept first, shape (observation_count, column_count).
            There is one observation per subject, except in a longitudinal cohort.
        encoder: The encoder of the design matrix, fitted to the analyzed observations.
        dropped: `subject` and `reason` of each exclusion, in the order applied.
        notes: What was assumed in reading and joining the inputs.
    """

    ids: pd.Index
    families: IndexArray
    design: Float64Array
    encoder: DesignEncoder
    dropped: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def covariates(self) -> list[str]:
        """The names of the design's columns after the intercept."""
        return self.encoder.kept[1:]

    @property
    def basis(self) -> Float64Array:
        """An orthonormal basis of the design, intercept first, shape (observation_count, rank)."""
        return compute_design_basis(self.design)

    @property
    def family_count(self) -> int:
        """The number of families, counting each subject without relatives as one."""
        return count_families(self.families)

    def select_subjects(self, subjects: SubjectSelection) -> Self:
        """Restrict the cohort to some subjects, without refitting `encoder`.

        Args:
            subjects: Indices into `ids`, or a mask of shape (subject_count,).

        Returns:
            A cohort of the same class, with its families renumbered from 0.
        """
        return self._select_rows(subjects, subjects)

    def describe(self) -> dict[str, str]:
        """Summarize the inputs, the analyzed subjects and the exclusions, without IDs."""
        return self._describe_inputs() | {
            "Covariates": self.encoder.formula or "none",
            "Analysed": self._describe_size(),
            EXCLUSIONS_KEY: summarize_exclusions(self.dropped),
        }

    def _select_rows(self, subjects: SubjectSelection, observations: SubjectSelection) -> Self:
        return replace(
            self,
            ids=self.ids[subjects],
            families=pd.factorize(self.families[subjects])[0],
            design=self.design[observations],
        )

    def _describe_inputs(self) -> dict[str, str]:
        return {}

    def _describe_size(self) -> str:
        size = f"{len(self.ids):,} subjects"
        if self.family_count < len(self.ids):
            size += f" in {self.family_count:,} families"
        return size


def compute_min_subject_count(column_count: int) -> int:
    """Compute the minimum subject count for a design matrix with `column_count` columns."""
    return MIN_DEGREES_OF_FREEDOM + column_count


def exclude_missing_values(
    joined: JoinResult, table: pd.DataFrame, columns: Iterable[str]
) -> JoinResult:
    """Exclude each observation that lacks a value, citing the first of `columns` that it lacks.

    Args:
        joined: The observations. `joined.rows["data"]` indexes the rows of `table`.
        table: The data table.
        columns: Names of columns of `table`, in any letter case.

    Returns:
        The remaining observations.
    """
    for name in columns:
        with prefix_errors_with_path(table.attrs.get("source")):
            missing_mask = is_missing(column(table, name))
        joined = joined.exclude_rows(
            missing_mask[joined.rows["data"]], f"without a value of {name}"
        )
    return joined


def select_joined_rows(joined: JoinResult, table: pd.DataFrame) -> pd.DataFrame:
    """Return the row of `table` for each observation of `joined`, indexed by subject ID."""
    return table.iloc[joined.rows["data"]].set_axis(joined.ids)


def check_exclusions(joined: JoinResult, allow_dropped: bool, observation_label: str) -> None:
    """Raise `InputError` if all observations are excluded, or more than half by default.

    The exclusion of more than half usually indicates mismatched IDs, not missing data.

    Args:
        joined: The remaining observations and the exclusions.
        allow_dropped: Accept any number of exclusions that leaves an observation.
        observation_label: The plural noun for the observations in the message.
    """
    retained_count, excluded_count = len(joined.ids), len(joined.dropped)
    if retained_count and (allow_dropped or excluded_count <= retained_count):
        return
    if joined.mismatches:
        hint = "Link IDs that differ with id_map"
    else:
        hint = "Check the columns that these reasons name"
    if retained_count:
        hint += ", or set allow_dropped"
    raise InputError(
        f"{excluded_count:,} of the {excluded_count + retained_count:,} {observation_label} would "
        f"be excluded ({summarize_exclusions(joined.dropped)}). "
        f"{' '.join([*joined.mismatches, hint])}."
    )


def encode_covariates(
    encoder: DesignEncoder, rows: pd.DataFrame, dropped: pd.DataFrame, subject_count: int
) -> tuple[Float64Array, list[str]]:
    """Fit `encoder` in place to the analyzed rows, and build their design matrix.

    Args:
        encoder: An encoder that has not been fitted.
        rows: One row of the data table per observation, with no missing covariate.
        dropped: The exclusions, which the error for too few subjects summarizes.
        subject_count: The number of distinct subjects in `rows`.

    Returns:
        The design matrix, shape (observation_count, column_count), and a note for each
        constant or collinear covariate that it omits.
    """
    with prefix_errors_with_path(rows.attrs.get("source")):
        notes = encoder.fit_columns(rows) if len(rows) > 1 else []
    min_subject_count = compute_min_subject_count(max(len(encoder.kept), 1))
    if subject_count < min_subject_count:
        raise InputError(
            f"Only {subject_count} subjects can be analyzed, and with these covariates at least "
            f"{min_subject_count} are needed. Excluded: {summarize_exclusions(dropped)}. "
            "Add subjects, or remove terms from `covariates`."
        )
    return encoder.build_design(rows), notes


def summarize_exclusions(dropped: pd.DataFrame) -> str:
    """Count the exclusions by reason, the most frequent first."""
    counts = dropped["reason"].value_counts().items()
    return "; ".join(f"{count:,} {reason}" for reason, count in counts) or "none"
