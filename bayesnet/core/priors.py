"""The domains of hyperparameters, and the one function that validates values against them.

A model's priors are a frozen dataclass of floats. A field is positive unless it is annotated with
another domain, as in `wishart_df: Annotated[float, Domain(lower_bound=1)] = 3.0`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from bayesnet.core.options import check_names, get_field_annotations
from bayesnet.errors import InputError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


@dataclass(frozen=True)
class Domain:
    """The finite numbers above `lower_bound`. If that is None, all: the value is a logarithm."""

    lower_bound: float | None

    def check_value(self, name: str, value: object) -> None:
        """Raise `InputError` unless the hyperparameter's `value` is in the domain."""
        lower_bound = -np.inf if self.lower_bound is None else self.lower_bound
        if isinstance(value, Real) and lower_bound < float(value) < np.inf:
            return
        if self.lower_bound is None:
            expected = "a number"
        elif self.lower_bound == 0:
            expected = "a positive number"
        else:
            expected = f"above {self.lower_bound:g}"
        raise InputError(f"The prior {name} must be {expected}; got {value!r}.")

    def scale_value(self, value: float, factor: float) -> float:
        """Multiply the distance to the bound by `factor`, or add `log(factor)` to a logarithm."""
        if self.lower_bound is None:
            return float(value + np.log(factor))
        return float(self.lower_bound + (value - self.lower_bound) * factor)


POSITIVE = Domain(lower_bound=0)
LOG_SCALE = Domain(lower_bound=None)


def resolve_priors[P: DataclassInstance](defaults: P, changes: Mapping[str, float] | None) -> P:
    """Return `defaults` with `changes` applied.

    Args:
        defaults: A model's dataclass of hyperparameters.
        changes: New values by field name.

    Raises:
        InputError: If a name is unknown, or a value is outside its domain.
    """
    changes, domains = changes or {}, _get_domains(type(defaults))
    check_names(list(changes), domains, "prior")
    for name, value in changes.items():
        domains[name].check_value(name, value)
    return replace(defaults, **{name: float(value) for name, value in changes.items()})


def scale_prior(priors: "DataclassInstance", name: str, factor: float) -> float:
    """Return the hyperparameter `name` of `priors`, scaled by `factor` within its domain.

    Raises:
        InputError: If `factor` is so extreme that the result rounds to a bound of the domain.
    """
    domain = _get_domains(type(priors))[name]
    value = domain.scale_value(getattr(priors, name), factor)
    domain.check_value(name, value)
    return value


@cache
def _get_domains(priors_type: type) -> dict[str, Domain]:
    annotations = get_field_annotations(priors_type, Domain)
    return {field.name: annotations.get(field.name, POSITIVE) for field in fields(priors_type)}
