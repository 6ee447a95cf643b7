import pickle

import numpy as np
import pandas as pd
import pytest

import bayesnet as bn
from bayesnet.data.simulate import simulate_genotypes
from bayesnet.genetics.reader import (
    ArrayReader,
    ConcatenatedReader,
    PermutedReader,
    SubsetReader,
    XCodingReader,
    read_dosages,
)
from bayesnet.io.genotypes.plink import write_bed
from bayesnet.runtime.fingerprint import compute_fingerprints

CALLS = np.random.default_rng(0).integers(-1, 3, (9, 7), np.int8)
DOSAGES = np.where(CALLS < 0, np.nan, CALLS)
VARIANTS, SAMPLES = np.array([8, 0, 3, 3]), np.array([6, 1, 2])
IS_X_LINKED, IS_MALE, IS_SEX_UNKNOWN = np.arange(9) > 2, np.arange(7) < 4, np.arange(7) == 6


def build_cases(calls):
    """Return each adapter of `calls`, with the matrix that it must represent."""
    reader = ArrayReader(calls)
    dosages = np.where(calls < 0, np.nan, calls)
    x_coded = dosages.copy()
    x_coded[3:, :4][x_coded[3:, :4] == 1] = x_coded[3:, 6] = np.nan
    return {
        "array": (reader, dosages),
        "subset": (
            SubsetReader(reader, np.arange(9)[::-1], np.roll(np.arange(7), 2)),
            np.roll(dosages[::-1], 2, axis=1),
        ),
        "calls": (ConcatenatedReader([ArrayReader(calls[:2]), ArrayReader(calls[2:])]), dosages),
        "calls and dosages": (
            ConcatenatedReader([ArrayReader(calls[:4]), ArrayReader(dosages[4:] / 3)]),
            np.vstack([dosages[:4], dosages[4:] / 3]),
        ),
        "X": (XCodingReader(reader, IS_X_LINKED, IS_MALE, IS_SEX_UNKNOWN), x_coded),
        "permutation": (PermutedReader(reader, np.fliplr), dosages[:, ::-1]),
    }


@pytest.mark.parametrize("name", build_cases(CALLS))
def test_adapter_matches_numpy_indexing_before_and_after_pickling(name):
    original, expected = build_cases(CALLS)[name]
    for reader in (original, pickle.loads(pickle.dumps(original))):
        assert reader.shape == expected.shape
        np.testing.assert_array_equal(read_dosages(reader), expected)
        block = read_dosages(reader, VARIANTS, SAMPLES)
        np.testing.assert_array_equal(block, expected[np.ix_(VARIANTS, SAMPLES)])
        assert read_dosages(reader, VARIANTS[:0]).shape == (0, 7)


def test_fingerprint_depends_on_adapter_and_content_but_not_on_object_identity():
    def compute_digests(calls):
        cases = build_cases(calls)
        del cases["permutation"]  # NumPy's function is not a pure Python function
        return compute_fingerprints({name: reader for name, (reader, _) in cases.items()})

    modified = CALLS.copy()
    modified[0, 0] = 0 if CALLS[0, 0] else 1
    digests = compute_digests(CALLS)
    assert digests == compute_digests(CALLS.copy())
    assert len({*digests.values(), *compute_digests(modified).values()}) == 2 * len(digests)


def test_int8_scores_are_not_read_as_missing_calls():
    scores = np.array([[-1, 0], [1, -1]], np.int8)
    np.testing.assert_array_equal(bn.Genotypes(scores).to_numpy(), scores)
    np.testing.assert_array_equal(bn.Genotypes(CALLS.T).to_numpy(), DOSAGES.T)


def test_from_reader_accepts_a_function():
    genotypes = bn.Genotypes.from_reader(
        lambda variants, samples: DOSAGES[np.ix_(variants, samples)],
        pd.DataFrame({"IID": list("abcdefg")}),
        pd.DataFrame(index=list("rstuvwxyz")),
    )
    subset = genotypes.subset(people=SAMPLES, snps=VARIANTS)
    np.testing.assert_array_equal(subset.to_numpy().T, DOSAGES[np.ix_(VARIANTS, SAMPLES)])


def test_bed_reader_returns_int8_and_is_pickled_without_data_or_tables(tmp_path):
    genotypes = simulate_genotypes(200, 500, seed=0)
    write_bed(tmp_path / "panel.bed", genotypes)
    payload = pickle.dumps(bn.read_genotypes(tmp_path / "panel.bed").reader)
    assert len(payload) < 1000
    block = pickle.loads(payload).read_block(VARIANTS, SAMPLES)
    assert block.dtype == np.int8
    np.testing.assert_array_equal(block, genotypes.read(VARIANTS, SAMPLES))
