"""Fits to subsamples under several priors, for tuning and stability selection."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from bayesnet.array_types import IndexArray
from bayesnet.core.priors import resolve_priors
from bayesnet.data.cohort.assembly import compute_min_subject_count
from bayesnet.data.cohort.cross_sectional import CrossSectionalCohort
from bayesnet.errors import InputError
from bayesnet.genetics.operator import GenotypeOperator
from bayesnet.nrss.config import SearchConfig
from bayesnet.nrss.design import CanonicalOrder, EdgeData
from bayesnet.nrss.inference.selection.refinement import run_final_em
from bayesnet.nrss.inference.state import MapEstimate
from bayesnet.nrss.priors import Priors
from bayesnet.stats.relatedness import split_families

type Settings = Mapping[str, Sequence[float] | float]

MAX_SETTING_COUNT = 1000
DEFAULT_MULTIPLIERS = (0.2, 1, 5)  # of the model's `lambda_h` and `nu`


@dataclass(frozen=True)
class Subsampler:
    """A cohort and the settings under which its subsamples are fitted."""

    cohort: CrossSectionalCohort
    subjects: IndexArray  # in an order that does not depend on the input's
    subject_weights: pd.Series  # by ID, in the full sample
    predictors: GenotypeOperator  # of the full sample
    build_edge_data: Callable[[CrossSectionalCohort], tuple[EdgeData, CanonicalOrder]]
    config: SearchConfig  # the model's configuration, under which the search runs
    settings: list[Priors]

    def draw_splits(
        self, fractions: Sequence[float], rng: np.random.Generator
    ) -> list[CrossSectionalCohort]:
        """Draw disjoint subsamples with about these `fractions` of the subjects, by family."""
        split_indices = split_families(self.cohort.families[self.subjects], fractions, rng)
        splits = [self.subjects[split_indices == k] for k in range(len(fractions))]
        column_count = self.cohort.design.shape[1]
        min_subject_count = compute_min_subject_count(column_count)
        if splits[0].size < min_subject_count:
            raise InputError(
                f"The training split has {splits[0].size} subjects, but a design matrix with "
                f"{column_count} columns requires at least {min_subject_count}. Add subjects "
                "or remove terms from `covariates`."
            )
        return [self.cohort.select_subjects(subjects) for subjects in splits]

    def refit_settings(self, edge_data: EdgeData, selected: MapEstimate) -> Iterator[MapEstimate]:
        """Yield the mode of the `selected` terms under each setting. Selection uses no setting."""
        for priors in self.settings:
            config = replace(self.config, priors=priors)
            yield run_final_em(edge_data, config, selected.active_set, selected.noise)[0]

    def build_settings_table(self) -> pd.DataFrame:
        """Return one row per setting, with the hyperparameters in which the settings differ."""
        table = pd.DataFrame(map(asdict, self.settings))
        return table.loc[:, table.nunique() > 1] if len(table) > 1 else table


def build_prior_grid(settings: Settings | None, priors: Priors) -> list[Priors]:
    """Return `priors` with every combination of `settings`: by default, nine around them."""
    if settings is None:
        settings = {
            "lambda_h": [priors.lambda_h * factor for factor in DEFAULT_MULTIPLIERS],
            "nu": [priors.nu * factor for factor in DEFAULT_MULTIPLIERS],
        }
    if not isinstance(settings, Mapping):
        raise InputError(
            "settings must map each prior to its values, like {'psi': [0, 1, 2]}; "
            f"got {settings!r}."
        )
    values = [np.atleast_1d(setting_values).tolist() for setting_values in settings.values()]
    count = math.prod(map(len, values))
    if not 1 <= count <= MAX_SETTING_COUNT:
        raise InputError(
            f"These settings have {count:,} combinations; give 1 to {MAX_SETTING_COUNT:,}."
        )
    changes = (dict(zip(settings, point, strict=True)) for point in product(*values))
    return [resolve_priors(priors, point) for point in changes]
