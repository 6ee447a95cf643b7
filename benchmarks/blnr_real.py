"""BLNR on real test-retest scans, paired at random with real genotypes."""

from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.blnr.design.blocks import compute_edge_pairs
from bayesnet.blnr.inference.partition.search import compute_adjusted_rand_index
from benchmarks.common import parse_arguments, report_results
from tests.support.datasets import load_european_genotypes

BLOCK_COUNT = 6
# Injected effects per allele and session, in SDs of their block pair's mean.
WEAK_EFFECT, STRONG_EFFECT = 0.3, 0.6


def load_retest_study(data_directory: Path) -> tuple[bn.Connectomes, pd.DataFrame]:
    """Read the 227 subjects of the SWU4 sample, each scanned twice."""
    directory = data_directory / "swu4_retest"
    connectomes = bn.read_connectomes(directory / "connectomes.npz", transform="log1p")
    return connectomes, bn.read_table(directory / "scans.csv")


def assign_random_genotypes(
    genotypes: bn.Genotypes, connectomes: bn.Connectomes, seed: int
) -> bn.Genotypes:
    """Give each subject of `connectomes` the genotypes of a different random sample."""
    subjects = connectomes.subjects.unique()
    rows = np.random.default_rng(seed).permutation(len(genotypes.subjects))[: len(subjects)]
    return bn.Genotypes(genotypes.to_numpy()[rows], subjects=subjects, snps=genotypes.variants)


def estimate_partitions(
    connectomes: bn.Connectomes, table: pd.DataFrame, block_count: int, seeds: Iterable[int]
) -> list[pd.Series]:
    model = bn.BLNR(connectomes, table, time="session", blocks=block_count)
    return [model.fit("map", seed=seed, quiet=True).partition for seed in seeds]


def compute_null_ratios(
    connectomes: bn.Connectomes,
    table: pd.DataFrame,
    genotypes: bn.Genotypes,
    blocks: pd.Series,
    seeds: Iterable[int],
) -> dict[str, float]:
    """Return the ratio of observed to expected null rejections at each significance level."""
    models = {
        seed: bn.BLNR(
            connectomes,
            table,
            time="session",
            genotypes=assign_random_genotypes(genotypes, connectomes, seed),
            blocks=blocks,
        )
        for seed in seeds
    }
    p_values = np.concatenate(
        [model.scan(seed, quiet=True)["p_value"].dropna() for seed, model in models.items()]
    )
    return {"p-values": p_values.size} | {
        f"O/E {alpha:g}": np.mean(p_values <= alpha) / alpha for alpha in (0.05, 0.001, 0.0001)
    }


def is_effect_detected(
    connectomes: bn.Connectomes,
    table: pd.DataFrame,
    genotypes: bn.Genotypes,
    blocks: pd.Series,
    effect: float,
    seed: int,
) -> bool:
    """Whether a fit with a searched partition selects its top interaction on affected edges."""
    rng = np.random.default_rng(seed)
    genotypes = assign_random_genotypes(genotypes, connectomes, seed)
    snp = rng.choice(np.flatnonzero(genotypes.statistics()["frequency"].between(0.25, 0.75)))
    dosage_by_subject = pd.Series(genotypes.to_numpy()[:, snp], genotypes.subjects)
    dosage = dosage_by_subject[connectomes.subjects].to_numpy()
    pairs = compute_edge_pairs(blocks.to_numpy() - 1, BLOCK_COUNT)
    is_affected = (pairs == rng.integers(pairs.max() + 1)) & (connectomes.edges.std(axis=0) > 0)
    change = np.nan_to_num(dosage - np.nanmean(dosage)) * (
        connectomes.visits.astype(int).to_numpy() - 1
    )
    effect_size = effect * connectomes.edges[:, is_affected].mean(axis=1).std()
    injected = bn.Connectomes.from_edges(
        connectomes.edges + effect_size * np.outer(change, is_affected),
        subjects=connectomes.subjects,
        visits=connectomes.visits,
    )
    options = {"exposure": genotypes.variants.index[snp], "time": "session", "genotypes": genotypes}
    fit = bn.BLNR(injected, table, blocks=BLOCK_COUNT, **options).fit(seed=seed, quiet=True)
    rows = fit.effects[fit.effects["term"] == "interaction"].reset_index()
    best_pair = rows["pip"].idxmax()
    is_detected = compute_edge_pairs(fit.partition.to_numpy() - 1, BLOCK_COUNT) == best_pair
    return bool(rows.loc[best_pair, "selected"] and is_detected[is_affected].mean() > 0.5)


def main() -> None:
    options = parse_arguments(__doc__, default_run_count=50)
    connectomes, table = load_retest_study(options.data)
    genotypes = load_european_genotypes(options.data)
    partitions_by_count = {
        count: estimate_partitions(connectomes, table, count, options.seeds[:4])
        for count in range(4, 9)
    }
    agreement = {
        count: min(compute_adjusted_rand_index(a, b) for a, b in combinations(estimates, 2))
        for count, estimates in partitions_by_count.items()
    }
    blocks = partitions_by_count[BLOCK_COUNT][0]
    metrics = pd.Series(
        compute_null_ratios(connectomes, table, genotypes, blocks, options.seeds)
        | {f"least agreement of seeds, {count} blocks": value for count, value in agreement.items()}
        | {
            f"planted {effect} found, of 10": sum(
                is_effect_detected(connectomes, table, genotypes, blocks, effect, seed)
                for seed in options.seeds[:10]
            )
            for effect in (WEAK_EFFECT, STRONG_EFFECT)
        }
    )
    ratios = metrics[["O/E 0.05", "O/E 0.001"]]
    targets = {
        "observed/expected within 0.7 to 1.4 at 0.05 and 0.001": ratios.between(0.7, 1.4).all(),
        "two seeds' partitions agree at 0.9": min(agreement.values()) >= 0.9,
        "a clear interaction is found in its pair 8 times in 10": metrics.iloc[-1] >= 8,
    }
    report_results(metrics, targets)


if __name__ == "__main__":
    main()
