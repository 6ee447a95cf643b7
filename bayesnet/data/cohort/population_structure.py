"""Relatives and ancestry components inferred from a genome-wide panel."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import IndexArray
from bayesnet.data.cohort.cross_sectional import CrossSectionalCohort
from bayesnet.data.cohort.pedigree import MIN_FAMILY_COUNT, merge_related_families
from bayesnet.errors import InputError
from bayesnet.genetics.ancestry import compute_residual_components
from bayesnet.genetics.kinship import find_related_pairs
from bayesnet.genetics.panel import MIN_PANEL_SIZE, read_panel_calls

MAX_FAMILY_SIZE = 2000
# The cohort fields that `add_population_structure` changes.
STRUCTURE_FIELDS = ("families", "design", "is_structure_assessed", "notes")


def add_population_structure(
    cohort: CrossSectionalCohort, ancestry: int | None
) -> CrossSectionalCohort:
    """Add the relatives and the ancestry components that the cohort's genotypes show.

    Args:
        cohort: With its declared families and covariates.
        ancestry: The number of components to add to the design, or None for all significant ones.

    Returns:
        The cohort with new values of the fields in `STRUCTURE_FIELDS`.
    """
    has_genotypes = cohort.exposure_levels is None or cohort.panel is not None
    if ancestry and not has_genotypes:
        raise InputError(f"ancestry={ancestry} needs genotypes. Give them, or omit ancestry.")
    needs_panel = has_genotypes and (not cohort.is_declared_unrelated or ancestry != 0)
    calls = _read_panel(cohort) if needs_panel else None
    if calls is None and ancestry:
        raise InputError(
            f"Ancestry needs {MIN_PANEL_SIZE:,} common variants in weak LD, and these genotypes "
            "have fewer. Give genome-wide components as covariates."
        )
    if calls is None and needs_panel:
        note = (
            "Undeclared relatives and ancestry were not assessed, which requires "
            f"{MIN_PANEL_SIZE:,} common variants in weak LD."
        )
        cohort = replace(cohort, notes=(*cohort.notes, note))
    if calls is not None and not cohort.is_declared_unrelated:
        cohort = _add_inferred_relatives(cohort, calls)
    _check_families(cohort.families)
    if calls is not None and ancestry != 0:
        cohort = _add_ancestry_components(cohort, calls, ancestry)
    return replace(cohort, is_structure_assessed=calls is not None)


def _read_panel(cohort: CrossSectionalCohort) -> NDArray[np.int8] | None:
    genotypes = cohort.panel or cohort.genotypes
    id_order = np.argsort(cohort.ids.to_numpy(str))
    return read_panel_calls(genotypes.reader, genotypes.variants, cohort.genotype_rows, id_order)


def _add_inferred_relatives(
    cohort: CrossSectionalCohort, calls: NDArray[np.int8]
) -> CrossSectionalCohort:
    first, second = find_related_pairs(calls)
    undeclared_count = np.sum(cohort.families[first] != cohort.families[second])
    if not undeclared_count:
        return cohort
    noun = "pairs" if undeclared_count > 1 else "pair"
    note = (
        f"The genotypes show {undeclared_count:,} undeclared {noun} of close relatives, "
        "whom the tests treat as families."
    )
    families = merge_related_families(cohort.families, first, second)
    return replace(cohort, families=families, notes=(*cohort.notes, note))


def _check_families(families: IndexArray) -> None:
    sizes = np.bincount(families)
    if sizes.size < min(MIN_FAMILY_COUNT, families.size):
        raise InputError(
            f"These subjects form only {sizes.size} families, and at least {MIN_FAMILY_COUNT} are "
            "needed. To test differences between inbred strains or the like, set "
            "relatives='none' and ancestry=0."
        )
    if sizes.max() > MAX_FAMILY_SIZE:
        raise InputError(
            f"Close relatives connect {sizes.max():,} subjects into one family, and the limit "
            f"is {MAX_FAMILY_SIZE:,}. Exclude the subjects with many relatives, or one of each "
            "close pair."
        )


def _add_ancestry_components(
    cohort: CrossSectionalCohort, calls: NDArray[np.int8], ancestry: int | None
) -> CrossSectionalCohort:
    components = compute_residual_components(calls, cohort.families, cohort.basis, ancestry)
    component_count = components.shape[1]
    notes = cohort.notes
    if component_count and ancestry is None:
        phrase = "components are" if component_count > 1 else "component is"
        notes += (
            "The genotypes show ancestry that the covariates do not explain, so "
            f"{component_count} principal {phrase} adjusted for too.",
        )
    return replace(cohort, design=np.hstack([cohort.design, components]), notes=notes)
