"""PyMC step methods for the collapsed spec, and the call to `pm.sample` that runs them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.step_methods.compound import BlockedStep

from bayesnet.array_types import Float64Array
from bayesnet.blnr import spec
from bayesnet.blnr.design.blocks import BlockStatistics, Labels
from bayesnet.blnr.design.mixed_model import VARIANCE_NAMES, MixedModelDesign
from bayesnet.blnr.inference.mcmc.labels import LabelSampler
from bayesnet.blnr.inference.mcmc.metropolis import initialize_state
from bayesnet.blnr.inference.mcmc.spike_slab import CoefficientMixture, Coefficients
from bayesnet.blnr.inference.mcmc.variance_components import (
    LaplaceApproximation,
    constrain_variances,
    draw_overdispersed_start,
    fit_laplace_approximation,
    unconstrain_variances,
    update_variances,
)
from bayesnet.core.pymc_setup import pm
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run

type Point = dict[str, Any]

TUNING_STEP_COUNT = 200


@dataclass
class SharedState:
    """The data of all steps. `PartitionStep` replaces `blocks` when a node moves."""

    data: spec.SpecData
    blocks: BlockStatistics

    @property
    def design(self) -> MixedModelDesign:
        """The mixed model."""
        return self.data.design

    def get_variances(self, point: Point) -> Float64Array:
        """Return the variances of a PyMC point, shape (pair_count, COMPONENT_COUNT)."""
        zeros = np.zeros(len(self.blocks.y))
        return np.column_stack([point.get(name, zeros) for name in VARIANCE_NAMES])

    def compute_fitted(self, point: Point) -> Float64Array:
        """Compute the fixed effects of a PyMC point, shape (pair_count, scan_count)."""
        return Coefficients(point["delta"], point["slab"], point["nuisance"]).compute_fitted(
            self.design
        )


class _Step(BlockedStep):
    """A step on the constrained scale: the model's value transforms must have been removed.

    PyMC requires one dictionary of statistics from every step, even if it is empty.
    """

    def __init__(
        self, vars: list, shared: SharedState, *, model: pm.Model, blocked: bool = True
    ) -> None:
        self.vars = [model.rvs_to_values[var] for var in vars]
        self.shared = shared

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Reset the step for a new chain with `tune` tuning steps and `draws` draws."""
        super().setup_chain(rng, tune, draws)
        self.tuning_step_count = tune
        self.is_initialized = False


class EffectStep(_Step):
    """Draws indicators and coefficients jointly, and records the inclusion probabilities."""

    def __init__(self, vars: list, shared: SharedState, **options: Any) -> None:
        super().__init__(vars, shared, **options)
        self.inclusion: list[Float64Array] = []

    def step(self, point: Point) -> tuple[Point, list]:
        """Return `point` with new indicators and coefficients, and no statistics."""
        shared = self.shared
        mixture = CoefficientMixture(shared.design, shared.blocks, shared.get_variances(point))
        self.inclusion.append(mixture.inclusion_probabilities)
        return point | mixture.draw_coefficients(self.rng)._asdict(), [{}]


class VarianceStep(_Step):
    """Updates all variance components of each pair, and reports the mean acceptance rate."""

    stats_dtypes_shapes: ClassVar[dict] = {"acceptance_rate": (np.float64, [])}

    def step(self, point: Point) -> tuple[Point, list]:
        """Return `point` with new variances, and the acceptance rate."""
        design, blocks = self.shared.design, self.shared.blocks
        if not self.is_initialized:
            laplace = fit_laplace_approximation(design, blocks)
            self.state = initialize_state(
                laplace.position, laplace.covariance, self.tuning_step_count
            )
            self.is_initialized = True
        position = unconstrain_variances(design, self.shared.get_variances(point))
        residual = blocks.y - self.shared.compute_fitted(point)
        position, self.state, info = update_variances(
            self.rng, position, self.state, design, blocks, residual
        )
        statistics = {"acceptance_rate": info.acceptance_rate.mean()}
        return point | _build_variance_point(design, position), [statistics]


class PartitionStep(_Step):
    """Draws each node's block and then the block proportions. It owns the cache of edge sums."""

    def step(self, point: Point) -> tuple[Point, list]:
        """Return `point` with new labels and block proportions, and no statistics."""
        shared = self.shared
        block_count = point["pi"].size
        if not self.is_initialized:
            data = shared.data
            self.sampler = LabelSampler(data.edges, point["labels"], block_count, data.blocks)
            self.is_initialized = True
        fitted, variances = shared.compute_fitted(point), shared.get_variances(point)
        self.sampler.update_labels(shared.design, fitted, variances, np.log(point["pi"]), self.rng)
        shared.blocks = self.sampler.blocks
        labels = self.sampler.labels.copy()
        block_sizes = np.bincount(labels, minlength=block_count)
        pi = self.rng.dirichlet(shared.design.priors.concentration + block_sizes)
        return point | {"labels": labels, "pi": pi.clip(1e-300)}, [{}]


def sample_chains(
    data: spec.SpecData,
    starts: list[tuple[Labels, LaplaceApproximation]],
    draw_count: int,
    run: Run,
) -> xr.Dataset:
    """Sample the collapsed spec.

    Args:
        data: The data on which the spec is conditional.
        starts: For each chain, the initial partition and the approximation under it.
        draw_count: Number of draws per chain, after tuning.
        run: Seed and progress output.

    Returns:
        By chain and draw: the spec's variables; `inclusion`, the exact inclusion probabilities
        given the variances; and the `acceptance_rate` of the variance proposals.
    """
    model = remove_value_transforms(spec.build_collapsed_model(data))
    shared = SharedState(data, data.blocks)
    rng = run.make_rng(streams.BLNR_CHAIN_STARTS)
    initial_points = [_draw_initial_point(data, *start, rng) for start in starts]

    def build_step[S: _Step](step_class: type[S], names: Iterable[str]) -> S:
        return step_class([model[name] for name in names if name in model], shared, model=model)

    effect_step = build_step(EffectStep, Coefficients._fields)
    steps = [effect_step, build_step(VarianceStep, VARIANCE_NAMES)]
    if data.labels is None:
        steps.insert(0, build_step(PartitionStep, ("labels", "pi")))
    sweep_count = len(starts) * (TUNING_STEP_COUNT + draw_count)
    progress = run.progress.track_items(range(sweep_count), sweep_count, "Sampling")
    # The chains run sequentially and share the threads, so no process is forked or started.
    trace = pm.sample(
        draw_count,
        tune=TUNING_STEP_COUNT,
        chains=len(starts),
        cores=1,
        step=steps,
        initvals=initial_points,
        random_seed=run.make_rng(streams.BLNR_CHAINS),
        model=model,
        quiet=True,
        blas_cores=None,
        compute_convergence_checks=False,
        compile_kwargs={"mode": "FAST_COMPILE"},  # it only copies values into the trace
        callback=lambda **_: next(progress),
    )
    if len(effect_step.inclusion) < sweep_count:
        raise KeyboardInterrupt  # pm.sample catches it, and returns an incomplete trace
    next(progress, None)
    posterior = trace["posterior"].to_dataset()
    inclusion = np.reshape(effect_step.inclusion, (len(starts), -1, *posterior["delta"].shape[2:]))
    return posterior.assign(
        inclusion=(posterior["delta"].dims, inclusion[:, TUNING_STEP_COUNT:]),
        acceptance_rate=trace["sample_stats"]["acceptance_rate"],
    )


def _draw_initial_point(
    data: spec.SpecData, labels: Labels, laplace: LaplaceApproximation, rng: np.random.Generator
) -> Point:
    position = draw_overdispersed_start(laplace, rng)
    point = laplace.coefficients._asdict() | _build_variance_point(data.design, position)
    if data.labels is None:
        block_count = len(data.coords["block"])
        point |= {"labels": labels, "pi": np.full(block_count, 1 / block_count)}
    return point


def _build_variance_point(design: MixedModelDesign, position: Float64Array) -> Point:
    variances = constrain_variances(design, position)
    return {
        name: variances[:, k].copy()
        for k, name in enumerate(VARIANCE_NAMES)
        if design.is_estimated[k]
    }
