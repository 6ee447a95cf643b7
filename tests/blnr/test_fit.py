"""The public API of BLNR: designs, invariances, the scan, predictions and files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesnet as bn
from bayesnet.blnr.design.blocks import compute_edge_pairs
from bayesnet.blnr.inference.partition.search import compute_adjusted_rand_index
from bayesnet.blnr.simulate import simulate_study
from bayesnet.cli.main import main
from bayesnet.core.refits import compute_shifts
from bayesnet.data.simulate import simulate_genotypes
from bayesnet.io.genotypes.plink import write_bed

SUBJECT_COUNT, NODE_COUNT, CAUSAL_SNP_INDEX = 150, 18, 7
LABELS = np.repeat([1, 2, 3], [8, 6, 4])
# Within block 1: per allele at time 1, and per allele and unit of time.
MAIN_EFFECT, INTERACTION_EFFECT = 0.8, 0.5
OPTIONS = {"exposure": "snp", "time": "time", "blocks": 3}


@pytest.fixture(scope="module")
def genotypes():
    unfiltered = simulate_genotypes(SUBJECT_COUNT, 3000, ld=0.2, seed=1)
    return unfiltered.subset(snps=np.flatnonzero(unfiltered.to_numpy().std(axis=0) > 0.55))


@pytest.fixture(scope="module")
def study(genotypes):
    """Edges and a table of scans. Consecutive subjects are siblings with a family effect."""
    rng = np.random.default_rng(2)
    subject_indices = np.repeat(np.arange(SUBJECT_COUNT), 3)
    data = pd.DataFrame(
        {
            "subject": genotypes.subjects[subject_indices],
            "visit": np.tile([1, 2, 3], SUBJECT_COUNT),
            "time": np.tile([0.0, 1, 2], SUBJECT_COUNT),
            "snp": genotypes.to_numpy()[subject_indices, CAUSAL_SNP_INDEX],
            "family": 1 + subject_indices // 2,
        }
    )
    random_effects = rng.normal(0, 0.5, (2, SUBJECT_COUNT, 6))[:, subject_indices]
    means = (
        random_effects[0]
        + random_effects[1] * 0.3 * data[["time"]].to_numpy()
        + rng.normal(0, 0.5, (450, 6))
    )
    means += rng.normal(0, 0.5, (SUBJECT_COUNT, 6))[data.family]
    means[:, 0] += data.snp * (MAIN_EFFECT + INTERACTION_EFFECT * (data.time - 1))
    pairs = compute_edge_pairs(LABELS - 1, 3)
    return rng.normal(rng.normal(0, 3, pairs.size) + means[:, pairs]), data


def build_model(edges, data, nodes=None, **options):
    connectomes = bn.Connectomes.from_edges(
        edges, subjects=data.subject, visits=data.visit, nodes=nodes
    )
    return bn.BLNR(connectomes, data, **OPTIONS | options)


def fit_map(edges, data, **options):
    return build_model(edges, data, **options).fit("map", seed=1, quiet=True)


def get_first_pair_effect(fit, term):
    return fit.effects.set_index(["block_a", "block_b", "term"]).loc[1, 1, term]


def is_recovered(row, value):
    """Whether `row` is selected, and `value` is within twice its 95% interval."""
    return row.selected and abs(row.estimate - value) < row.upper - row.lower


@pytest.fixture(scope="module")
def fit(study):
    return build_model(*study, relatives="family").fit(seed=1, quiet=True)


def test_fit_recovers_partition_and_effects(fit):
    assert fit.partition.tolist() == LABELS.tolist() and fit.diagnose().ok
    assert is_recovered(get_first_pair_effect(fit, "exposure"), MAIN_EFFECT)
    assert is_recovered(get_first_pair_effect(fit, "interaction"), INTERACTION_EFFECT)
    assert len(fit.summary().query("term == 'interaction'")) == 1 and fit.p_value < 1e-6
    last = fit.visit_effects.set_index(["block_a", "block_b", "time"]).loc[1, 1, 2.0]
    expected = (
        get_first_pair_effect(fit, "exposure").estimate
        + get_first_pair_effect(fit, "interaction").estimate
    )
    assert last.estimate == pytest.approx(expected)


def test_map_fit_matches_posterior(study, fit):
    map_effects = fit_map(*study, relatives="family").effects
    np.testing.assert_allclose(map_effects.pip, fit.effects.pip, atol=0.08)
    np.testing.assert_allclose(map_effects.estimate, fit.effects.estimate, atol=0.02)


def test_fit_is_invariant_to_units_origins_and_counted_allele(study, fit):
    edges, data = study
    rescaled_data = data.assign(snp=2 - data.snp, time=12 * data.time + 120)
    other = build_model(1000 * edges + 7, rescaled_data, relatives="family").fit(seed=2, quiet=True)
    np.testing.assert_allclose(other.effects.pip, fit.effects.pip, atol=0.02)
    for term, factor in {"exposure": -1000, "time": 1000 / 12, "interaction": -1000 / 12}.items():
        expected = factor * get_first_pair_effect(fit, term).estimate
        assert get_first_pair_effect(other, term).estimate == pytest.approx(expected, rel=0.03)


def test_fit_is_invariant_to_row_and_node_order(study):
    edges, data = study
    rng = np.random.default_rng(0)
    rows, nodes = rng.permutation(len(data)), rng.permutation(NODE_COUNT)
    matrices = bn.Connectomes.from_edges(edges).to_numpy()[np.ix_(rows, nodes, nodes)]
    permuted_edges = matrices[:, *np.triu_indices(NODE_COUNT, 1)]
    first = fit_map(edges, data)
    second = fit_map(permuted_edges, data.iloc[rows], nodes=nodes.astype(str))
    assert second.partition[first.partition.index].equals(first.partition)
    np.testing.assert_allclose(second.effects.pip, first.effects.pip, atol=1e-3)


def test_fit_supports_irregular_times_and_missing_data(study):
    edges, data = study
    rng = np.random.default_rng(0)
    keep_mask = rng.random(len(data)) < 0.75
    masked_edges = np.where(rng.random(edges.shape) < 0.2, np.nan, edges)
    fit = fit_map(
        masked_edges[keep_mask],
        data.assign(time=data.time + rng.normal(0, 0.05, len(data)))[keep_mask],
    )
    assert fit.partition.tolist() == LABELS.tolist()
    assert is_recovered(get_first_pair_effect(fit, "interaction"), INTERACTION_EFFECT)


def test_fit_omits_unidentified_terms_with_one_or_two_visits(study):
    edges, data = study
    one_visit_fit = fit_map(edges[data.visit == 2], data[data.visit == 2], time=None)
    assert set(one_visit_fit.effects.term) == {"exposure"}
    assert is_recovered(get_first_pair_effect(one_visit_fit, "exposure"), MAIN_EFFECT)
    two_visit_fit = fit_map(edges[data.visit != 2], data[data.visit != 2])
    assert "slope_variance" not in two_visit_fit.idata["posterior"]
    assert is_recovered(get_first_pair_effect(two_visit_fit, "interaction"), INTERACTION_EFFECT)


def test_two_level_exposure_matches_indicator(study):
    edges, data = study
    categorical_fit = fit_map(edges, data.assign(snp=np.where(data.snp > 0, "yes", "no")))
    numeric_fit = fit_map(edges, data.assign(snp=(data.snp > 0) * 1.0))
    pd.testing.assert_frame_equal(categorical_fit.effects, numeric_fit.effects)


@pytest.mark.slow
def test_null_exposure_is_rarely_selected(study, genotypes):
    edges, data = study
    selected = [
        fit_map(edges, data.assign(snp=np.repeat(dosage, 3))).summary().term.ne("time").any()
        for dosage in genotypes.to_numpy()[:, 100:120].T
    ]
    assert sum(selected) <= 3


def test_criteria_select_true_block_count():
    truth = simulate_study(n_people=100, n_nodes=40, n_blocks=4, edge_means_sd=5, seed=3)
    model = bn.BLNR(truth.connectomes, truth.data, exposure="snp", time="time", most_blocks=6)
    fit = model.fit("map", seed=1, quiet=True)
    assert compute_adjusted_rand_index(fit.partition, truth.partition) == 1
    assert fit.block_selection[["bic", "dic"]].idxmin().tolist() == [4, 4]


@pytest.mark.parametrize("option", ["sample_partition", "published"])
def test_sampled_partition_recovers_blocks(study, option):
    edges, data = study
    model = build_model(edges - edges.mean(axis=0), data, **{option: True})
    fit = model.fit(seed=1, chains=2, draws=150, quiet=True)
    np.testing.assert_allclose(fit.comembership, LABELS[:, None] == LABELS, atol=0.01)
    assert fit.metadata["chain_agreement"] == 1
    assert is_recovered(get_first_pair_effect(fit, "interaction"), INTERACTION_EFFECT)
    assert "and were then sampled" in fit.methods()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"blocks": None}, "stability"),
        ({"blocks": None, "published": True}, "bic"),
        ({"blocks": "stability", "published": True}, "stability"),
        ({"blocks": "DIC", "published": True}, "dic"),
    ],
)
def test_explicit_criterion_overrides_published(study, options, expected):
    model = build_model(*study, **options)
    assert model._build_engine().partition_request.criterion == expected
    assert model.describe()["Blocks"] == f"by {expected}, from 3 to 6"
    assert model.blocks == options["blocks"]


def test_explicit_sample_partition_overrides_published(study):
    model = build_model(*study, published=True, sample_partition=False)
    fit = model.fit(seed=1, chains=1, draws=4, quiet=True)
    assert "labels" not in fit.idata["posterior"] and "and then fixed" in fit.methods()


def test_prior_sensitivity_reports_fitted_wishart_df(study):
    """Each row equals the shift of a separate fit at the value that the row reports."""
    model = build_model(*study, blocks=dict(enumerate(LABELS)))
    table = model.prior_sensitivity("wishart_df", factor=10, method="map", seed=1, quiet=True)
    baseline = model.fit("map", seed=1, quiet=True).results()
    assert table["value"].tolist() == pytest.approx([1.2, 21])
    for row in table.itertuples():
        refit = fit_map(*study, blocks=dict(enumerate(LABELS)), priors={"wishart_df": row.value})
        expected = compute_shifts(baseline, refit.results())["largest_shift"]
        assert row.largest_shift == pytest.approx(expected, rel=1e-9) and expected > 0


def test_posterior_stores_acceptance_rate(fit):
    rates = fit.idata["sample_stats"]["acceptance_rate"]
    assert rates.shape == fit.idata["posterior"]["effect"].shape[:2]
    assert 0.3 < rates.mean() < 0.95


def test_given_partition_keeps_block_names(study):
    names = pd.Series(np.array(["", "visual", "motor", "default"])[LABELS], range(NODE_COUNT))
    fit = fit_map(*study, blocks=names)
    assert fit.summary().loc[0, ["block_a", "block_b"]].tolist() == ["visual", "visual"]
    assert np.diag(fit.overlap_with(names)).tolist() == [4, 6, 8]
    assert "The blocks were given." in fit.methods()


def test_format_1_fit_reports_given_partition():
    fit = bn.load(Path(__file__).parents[1] / "saved" / "v1" / "blnr.nc")
    assert "The blocks were given." in fit.methods()


def test_scan_detects_causal_snp_with_uniform_null_p_values(study, genotypes):
    table = build_model(*study, exposure=None, genotypes=genotypes).scan(1, quiet=True)
    top = table.iloc[CAUSAL_SNP_INDEX]
    assert top.name == table.p_value.idxmin() == table.log10_bayes_factor.idxmax()
    assert (top.block_a, top.block_b) == (1, 1)
    assert stats.kstest(table.p_value[50:], "uniform").pvalue > 0.001
    flipped = bn.Genotypes(2 - genotypes.to_numpy(), subjects=genotypes.subjects)
    other = build_model(*study, exposure=None, genotypes=flipped).scan(1, workers=1, quiet=True)
    np.testing.assert_allclose(other.p_value, table.p_value, rtol=0.01)


def test_scan_controls_type_1_error_among_twins(study, genotypes):
    twins = bn.Genotypes(genotypes.to_numpy()[::2].repeat(2, 0), subjects=genotypes.subjects)
    rates = [
        build_model(*study, exposure=None, genotypes=twins, relatives=column)
        .scan(1, quiet=True)
        .p_value.lt(0.05)
        .mean()
        for column in ("family", None)
    ]
    assert 0.03 < rates[0] < 0.07 < rates[1]


def test_prediction_error_is_lower_for_fitted_subjects(study):
    edges, data = study
    is_training = (data.visit < 3).to_numpy()
    upper = np.triu_indices(NODE_COUNT, 1)
    fit = fit_map(edges[is_training], data[is_training])
    test_data = data[~is_training]
    new_subjects = test_data.assign(subject="new" + test_data.subject)
    errors = [
        np.mean((fit.predict(rows)[:, *upper] - edges[~is_training]) ** 2)
        for rows in (test_data, new_subjects, new_subjects.assign(snp=data.snp.mean()))
    ]
    assert errors == sorted(errors) and errors[0] < 1.6  # of which 1.25 is noise


def test_saved_fit_round_trips_and_report_omits_subject_ids(study, fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = bn.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.effects, fit.effects)
    np.testing.assert_array_equal(loaded.predict(study[1]), fit.predict(study[1]))
    loaded.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "within block 1" in page and not any(f">{i}" in page for i in study[1].subject)


def test_cli_matches_python_api(study, genotypes, tmp_path, monkeypatch):
    edges, data = study
    monkeypatch.chdir(tmp_path)
    labels = {"subject": data.subject.to_numpy(str), "session": data.visit.to_numpy()}
    np.savez("scans.npz", weights=bn.Connectomes.from_edges(edges).to_numpy(), **labels)
    data.drop(columns="snp").to_csv("visits.csv", index=False)
    write_bed(tmp_path / "cohort.bed", genotypes)
    arguments = "blnr --connectomes scans.npz --data visits.csv --genotypes cohort.bed --time time"
    arguments = [*arguments.split(), "--blocks", "3", "--seed", "1", "--quiet"]
    snp = genotypes.variants.index[CAUSAL_SNP_INDEX]
    assert main(["scan", *arguments, "--out", "scan"]) == 0
    assert pd.read_csv("scan/scan.csv", index_col="snp").p_value.idxmin() == snp
    assert main(["fit", *arguments, "--exposure", snp, "--method", "map", "--out", "fit"]) == 0
    fit = bn.load("fit/fit.nc")
    np.testing.assert_allclose(fit.effects.pip, fit_map(edges, data).effects.pip, atol=1e-3)
    np.testing.assert_allclose(
        fit.predict(data, genotypes), fit_map(edges, data).predict(data), atol=1e-3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blocks": 7}, "from 1 to 6"),
        ({"exposure": "rs1"}, "rs1"),
        ({"priors": {"wishart_df": 1}}, "wishart_df must be above 1"),
        ({"covariates": "snp"}, "exposure does not vary"),
        ({"exposure": "subject"}, "subject"),
        ({"blocks": dict(enumerate(LABELS)), "sample_partition": True}, "cannot be sampled"),
    ],
)
def test_invalid_option_raises_input_error(study, options, message):
    with pytest.raises(bn.InputError, match=message):
        build_model(*study, **options)
