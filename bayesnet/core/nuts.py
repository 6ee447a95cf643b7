"""The No-U-Turn sampler (NUTS), as implemented by nutpie."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayesnet.core.convergence import build_convergence_group, sample_until_converged
from bayesnet.core.sampling import Sampling
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run
from bayesnet.runtime.threads import get_allocated_cores

SAMPLER_STATISTICS = ["diverging", "energy", "logp", "n_steps", "depth", "step_size"]


class NutsResult(NamedTuple):
    """The draws of all rounds, their sampler statistics, and the convergence table."""

    posterior: xr.Dataset
    statistics: xr.Dataset
    convergence: pd.DataFrame


def compile_density(
    density: Any,
    constants: tuple,
    make_initial_point: Callable[[int], NDArray],
    select_stored: Callable[[NDArray], NDArray],
) -> Any:
    """Wrap a numba log density as a nutpie model.

    Args:
        density: A numba function from a point, shape (parameter_count,), and `*constants` to the
            log density and its gradient.
        constants: The remaining arguments of `density`.
        make_initial_point: Maps a seed to an initial point, shape (parameter_count,).
        select_stored: Maps a point to the posterior variable "stored_values".

    Returns:
        The model, for `run_nuts` or `sample_round`.
    """
    from numba import typeof
    from nutpie.compiled_pyfunc import from_pyfunc

    # Compile in this thread, which receives KeyboardInterrupt. Call the compiled function directly,
    # because numba's type dispatch takes longer than one gradient.
    first_point = make_initial_point(0)
    compiled_density = density.compile(tuple(map(typeof, (first_point, *constants))))
    return from_pyfunc(
        first_point.size,
        lambda: lambda point: compiled_density(point, *constants),
        lambda *_: lambda point: {"stored_values": select_stored(point)},
        [np.dtype(np.float64)],
        [select_stored(first_point).shape],
        ["stored_values"],
        make_initial_point_fn=make_initial_point,
    )


def run_nuts(
    compiled: Any,
    select_monitored: Callable[[xr.Dataset], dict[str, NDArray]],
    sampling: Sampling,
    run: Run,
    **settings: Any,
) -> NutsResult:
    """Sample until the monitored quantities converge, or for `sampling.max_round_count` rounds.

    Args:
        compiled: A nutpie model.
        select_monitored: Maps the posterior to the quantities to diagnose, by name, each of shape
            (chain_count, draw_count).
        sampling: The numbers of chains, draws and rounds.
        run: Supplies the random streams, the progress output and the checkpoint.
        **settings: Passed to `nutpie.sample`.
    """

    def sample_one_round(
        round_sampling: Sampling, round_index: int, run: Run
    ) -> tuple[xr.Dataset, xr.Dataset]:
        return sample_round(compiled, round_sampling, run, round_index, **settings)

    (posterior, statistics), table = sample_until_converged(
        sample_one_round, select_monitored, sampling, run
    )
    return NutsResult(posterior, statistics, table)


def sample_spec(spec: Any, sampling: Sampling, run: Run) -> dict[str, xr.Dataset]:
    """Sample any PyMC model by NUTS, and monitor the convergence of every variable.

    Args:
        spec: The PyMC model.
        sampling: The numbers of chains, draws and rounds.
        run: Supplies the random streams, the progress output and the checkpoint.

    Returns:
        The groups `posterior`, `sample_stats` and `convergence`, by name.
    """
    import nutpie

    def select_all_variables(posterior: xr.Dataset) -> dict[str, NDArray]:
        columns = posterior.to_stacked_array("quantity", ["chain", "draw"])
        names = (
            " ".join(str(part) for part in key if pd.notna(part))
            for key in columns.indexes["quantity"]
        )
        return dict(zip(names, columns.transpose("quantity", ...).to_numpy(), strict=True))

    result = run_nuts(nutpie.compile_pymc_model(spec), select_all_variables, sampling, run)
    return {
        "posterior": result.posterior,
        "sample_stats": result.statistics,
        "convergence": build_convergence_group(result.convergence),
    }


def sample_round(
    compiled: Any, sampling: Sampling, run: Run, stream_key: int, **settings: Any
) -> tuple[xr.Dataset, xr.Dataset]:
    """Run one set of chains, with their warm-up.

    Args:
        compiled: A nutpie model.
        sampling: The numbers of chains and draws.
        run: Supplies the random stream and the progress output.
        stream_key: Selects the random stream. Each round needs its own.
        **settings: Passed to `nutpie.sample`.

    Returns:
        The posterior and the `SAMPLER_STATISTICS`, with the dimensions `chain` and `draw`.
    """
    import nutpie

    sampler = nutpie.sample(
        compiled,
        draws=sampling.draw_count,
        chains=sampling.chain_count,
        cores=min(get_allocated_cores(), sampling.chain_count),
        seed=int(run.make_rng(streams.NUTS, stream_key).integers(1, 2**63)),
        progress_bar=run.progress.shows_bars,
        save_warmup=False,
        blocking=False,  # a blocking call returns an incomplete round on KeyboardInterrupt
        **settings,
    )
    try:
        tree = sampler.wait()
    except BaseException:
        sampler.cancel()
        raise
    posterior, statistics = tree["posterior"].to_dataset(), tree["sample_stats"].to_dataset()
    return posterior.drop_attrs(), statistics[SAMPLER_STATISTICS].drop_attrs()
