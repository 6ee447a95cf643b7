"""The base class of models: immutable descriptions that run no inference when constructed."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import FrozenInstanceError, asdict, dataclass, field, fields, replace
from importlib.metadata import version
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, Unpack

import numpy as np
import pandas as pd
import xarray as xr

from bayesnet.core.cross_validation import CrossValidationPlan
from bayesnet.core.fit import Fit
from bayesnet.core.intervals import SIGNIFICANCE_LEVEL
from bayesnet.core.metadata import FitMetadata, read_notes
from bayesnet.core.options import check_names, check_required_count, get_options
from bayesnet.core.priors import scale_prior
from bayesnet.core.refits import NullCheck, compute_shifts
from bayesnet.core.run import Job, Running, start_run
from bayesnet.core.sampling import Sampling
from bayesnet.core.simulation import Simulator
from bayesnet.errors import InputError, build_unknown_name_error, format_examples
from bayesnet.report import notebook
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run
from bayesnet.runtime.cost import Cost
from bayesnet.runtime.progress import Progress

if TYPE_CHECKING:
    import pymc as pm

MAX_RUN_COUNT = 10_000
MAX_PRIOR_DRAW_COUNT = 10_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model[F: Fit](ABC):
    """The base class of models. A subclass's annotated fields are its options.

    Its fields with `init=False` are derived from the options, once, in `__post_init__`. A refit
    under other data or priors is a new model, which is built by the constructor.
    """

    fit_type: ClassVar[type[Fit]]
    methods: ClassVar[tuple[str, ...]]  # the default first
    simulations: ClassVar[Mapping[str, Simulator]] = {}  # by name; the demo is "example"

    subject: Annotated[
        str | None, "The ID column, if it is not called subject, participant_id or IID."
    ] = None
    allow_dropped: Annotated[bool, "Continue even if more than half of the data are excluded."] = (
        False
    )
    priors: Annotated[
        Mapping[str, float] | None,
        "Hyperparameters to change, by the names that the model prints.",
    ] = None

    resolved_priors: Any = field(init=False, default=None)  # a dataclass of numbers

    def __new__(cls, *args: Any, **options: Any) -> Self:
        check_names(list(options), get_options(cls))
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for option in get_options(type(self)).values():
            option.check_value(getattr(self, option.name))

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Describe the data and the resolved priors, by label, without subject IDs.

        The labels are stored in saved fits, and report text looks them up, so they must not change.
        """

    @property
    @abstractmethod
    def notes(self) -> tuple[str, ...]:
        """The assumptions and exclusions that were made in reading the data."""

    @property
    @abstractmethod
    def dropped(self) -> pd.DataFrame:
        """The excluded subjects: `subject, reason`."""

    @abstractmethod
    def to_pymc(self) -> "pm.Model":
        """Build the PyMC model on this model's data."""

    @abstractmethod
    def _fit(self, method: str, run: Run, sampling: Sampling) -> F:
        """Run inference by `method`, and return the fit. `_run_fit` adds the metadata."""

    def fit(
        self,
        method: str | None = None,
        *,
        seed: int | None = None,
        chains: int | None = None,
        draws: int | None = None,
        **run_options: Unpack[Running],
    ) -> F:
        """Fit the model. The result depends on the seed, and not on the number of workers.

        Args:
            method: One of the model's `methods`. By default, the first.
            seed: The random seed, which the fit records. By default, a new one.
            chains: The number of chains of a posterior. By default, 4.
            draws: The number of draws per chain. By default 1,000, and more until convergence.
            **run_options: `workers`, `client`, `checkpoint` and `quiet`. See `Running`.

        Returns:
            The fit, of the model's `fit_type`.
        """
        method = self._resolve_method(method)
        if method != "posterior" and (chains, draws) != (None, None):
            hint = "Omit them."
            if "posterior" in self._supported_methods:
                hint = "Omit them, or pass method='posterior'."
            raise InputError(
                f"chains and draws apply to a posterior, not to method={method!r}. {hint}"
            )
        sampling = Sampling.from_arguments(chains, draws)
        job = self._build_job(self.cost(method, sampling), "fit", method=method, sampling=sampling)
        with start_run(seed, job, **run_options) as run:
            return self._run_fit(run, method, sampling)

    def null_check(
        self,
        runs: int = 20,
        *,
        seed: int | None = None,
        **run_options: Unpack[Running],
    ) -> NullCheck:
        """Refit with the predictor resampled, so that every discovery is false.

        Args:
            runs: The number of refits.
            seed: The random seed. By default, a new one.
            **run_options: See `Running`.

        Returns:
            The discoveries of each refit, and whether their rate agrees with the nominal one.
        """
        check_required_count("runs", runs, 1, MAX_RUN_COUNT)
        cost = self.cost(self._fastest_method, Sampling())
        cost = None if cost is None else cost.repeat_concurrently(runs)
        job = self._build_job(cost, "null_check", runs=runs)
        with start_run(seed, job, **run_options) as run:
            resample_model = self._make_null_resampler()

            def count_discoveries(run_index: int) -> dict[str, object]:
                model = resample_model(run.make_rng(streams.RESAMPLING, run_index))
                table = model._run_fit(run.spawn_child(streams.REFITS, run_index)).results()
                names = table.index[table["found"] & table.get("tested", True)]
                return {"discoveries": len(names), "first": next(iter(names), None)}

            rows = run.map_tasks(count_discoveries, range(runs), "Null fits")
        table = pd.DataFrame(rows, pd.RangeIndex(1, runs + 1, name="run"))
        return NullCheck(table, getattr(self, "fdr", SIGNIFICANCE_LEVEL), run.seed)

    def prior_sensitivity(
        self,
        names: Sequence[str] | None = None,
        *,
        factor: float = 3.0,
        method: str | None = None,
        seed: int | None = None,
        **run_options: Unpack[Running],
    ) -> pd.DataFrame:
        """Refit with each hyperparameter divided and multiplied by `factor`.

        Args:
            names: The hyperparameters to vary. By default, all.
            factor: A number above 1. If a hyperparameter has a lower bound, it scales the
                distance to that bound; if it is a logarithm, it scales the exponential.
            method: One of the model's `methods`. By default, the first.
            seed: The random seed of every fit. By default, a new one.
            **run_options: See `Running`.

        Returns:
            A row per refit: the `prior` and its fitted `value`; the `largest_shift` of an estimate
            in SDs, where the fit has them; `of`, the name of the quantity with that shift; the
            `relative_shift`, as a fraction of the largest estimate; and the discoveries `gained`
            and `lost`.
        """
        prior_values = self._get_prior_values()
        method = self._resolve_method(method)
        if names is None:
            names = list(prior_values)
        names = [names] if isinstance(names, str) else list(names)
        check_names(names, prior_values, "prior")
        if not (isinstance(factor, Real) and 1 < float(factor) < np.inf):
            raise InputError(f"factor must be a number above 1; got {factor!r}.")
        settings = [
            (name, scale_prior(self.resolved_priors, name, multiplier))
            for name in names
            for multiplier in (1 / factor, factor)
        ]
        cost = self.cost(method, Sampling())
        cost = None if cost is None else cost.repeat_sequentially(len(settings) + 1)
        job = self._build_job(cost, "prior_sensitivity", method=method, settings=settings)
        with start_run(seed, job, **run_options) as run:

            def compute_results(model: Self) -> pd.DataFrame:
                quiet_run = replace(run, progress=Progress(quiet=True))
                return model._run_fit(quiet_run, method).results()

            baseline = compute_results(self)
            rows = []
            for name, value in run.progress.track_items(settings, len(settings), "Refits"):
                model = self._with_priors({name: value})
                fitted_value = model._get_prior_values()[name]
                rows.append(
                    {
                        "prior": name,
                        "value": fitted_value,
                        **compute_shifts(baseline, compute_results(model)),
                    }
                )
        return pd.DataFrame(rows)

    def prior_predictive(self, draws: int = 200, *, seed: int | None = None) -> xr.DataTree:
        """Draw data from the prior predictive distribution.

        Args:
            draws: The number of simulated datasets.
            seed: The random seed. By default, a new one.

        Returns:
            A tree with the simulated and the observed data, for `bayesnet.predictive_check`.
        """
        check_required_count("draws", draws, 1, MAX_PRIOR_DRAW_COUNT)
        with start_run(seed) as run:
            return self._draw_prior_predictive(draws, run)

    def held_out(self) -> CrossValidationPlan:
        """Return the target, scorer and baselines for `bayesnet.cross_validate`."""
        raise InputError(f"{type(self).__name__} cannot be cross-validated.")

    def cost(self, method: str, sampling: Sampling) -> Cost | None:
        """Estimate the time and memory of a fit by `method` and `sampling`, or return None."""
        return None

    def inputs(self) -> dict[str, object]:
        """Return the options and the loaded data, by which a checkpoint identifies its run."""
        options = {
            name: option.map_paths(getattr(self, name), lambda _: "<path>")
            for name, option in get_options(type(self)).items()
        }
        derived = [getattr(self, name, None) for name in self._derived_field_names]
        return {"model": type(self), **options, "the data": derived}

    def _build_job(self, cost: Cost | None, task: str, **arguments: object) -> Job:
        return Job(self, lambda: self.inputs() | {"command": task, **arguments}, cost)

    @property
    def _fastest_method(self) -> str:
        """The method for repeated fits: "map" if it is supported, or else the default."""
        return "map" if "map" in self._supported_methods else self._supported_methods[0]

    @property
    def _supported_methods(self) -> tuple[str, ...]:
        """The `methods` that this model's options allow, the default first."""
        return self.methods

    def _resolve_method(self, method: str | None) -> str:
        if method is not None and method not in self._supported_methods:
            raise build_unknown_name_error(
                f"method of {type(self).__name__}:", method, self._supported_methods
            )
        return method or self._supported_methods[0]

    def _make_null_resampler(self) -> Callable[[np.random.Generator], Self]:
        """Return a function from a generator to this model with a resampled, null predictor."""
        raise InputError(f"{type(self).__name__} has no predictor to resample.")

    def _get_prior_values(self) -> dict[str, float]:
        if self.resolved_priors is None:
            raise InputError(f"{type(self).__name__} has no priors.")
        return asdict(self.resolved_priors)

    @property
    def _priors_text(self) -> str:
        return ", ".join(
            f"{name} = {value:.3g}" for name, value in self._get_prior_values().items()
        )

    def _draw_prior_predictive(self, draws: int, run: Run) -> xr.DataTree:
        raise InputError(f"{type(self).__name__} has no prior to draw from.")

    @property
    def _derived_field_names(self) -> list[str]:
        return [model_field.name for model_field in fields(self) if not model_field.init]

    def _initialize_fields(self, **values: Any) -> None:
        """Assign fields that have `init=False`, from `__post_init__`.

        Raises:
            FrozenInstanceError: If a name is not such a field, or already has a value.
        """
        for name, value in values.items():
            if name not in self._derived_field_names or name in vars(self):
                raise FrozenInstanceError(f"{name!r} is not an unassigned field with init=False.")
            object.__setattr__(self, name, value)

    def _with_priors(self, changes: Mapping[str, float]) -> Self:
        """Construct this model with the hyperparameters in `changes` replaced."""
        return replace(self, priors={**(self.priors or {}), **changes})

    def _run_fit(self, run: Run, method: str | None = None, sampling: Sampling | None = None) -> F:
        """Fit within `run`, by default by `_fastest_method`, and store the metadata."""
        method = method or self._fastest_method
        started = time.perf_counter()
        fit = self._fit(method, run, sampling or Sampling())
        FitMetadata(
            method=method,
            seed=run.seed,
            seconds=time.perf_counter() - started,
            description=self.describe(),
            notes=[*self.notes, *read_notes(fit.idata)],
            version=version("bayesnet"),
        ).write_to(fit.idata)
        if run.fit_statuses is not None:
            run.fit_statuses.append(fit.diagnose().ok)
        return fit

    def __repr__(self) -> str:
        lines = [f"  {label + ':':<13}{text}" for label, text in self.describe().items()]
        lines += [f"  Note: {note}" for note in self.notes]
        for reason, subjects in self.dropped.groupby("reason")["subject"]:
            lines.append(f"  Left out, {reason}: {format_examples(subjects, 10)}")
        return "\n".join([type(self).__name__, *lines])

    def _repr_html_(self) -> str:
        table = pd.Series(self.describe()).to_frame()
        return notebook.render_html(type(self).__name__, self.notes, table, header=False)
