import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import patsy
import pytest

import bayesnet as bn
from bayesnet.data.encoding.design_matrix import DesignEncoder

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "age": RNG.uniform(20, 60, 80),
        "sex": RNG.choice(["F", "M"], 80),
        "site": RNG.choice([1, 2, 7], 80),
        "head size": RNG.normal(1500, 100, 80),
    }
)


def fit_encoder(formula, table=TABLE):
    encoder = DesignEncoder.from_covariates(formula)
    return encoder, encoder.fit_columns(table)


@pytest.mark.parametrize(
    ("formula", "patsy_formula"),
    [
        ("age + sex + C(site)", None),
        ("age * sex + sex:C(site)", None),
        ("bs(age, df=5) * sex", None),
        ("cr(age, df=3)", "cr(age, df=4) - 1"),
        ("~ poly(AGE, 2) + np.log(`head size`)", "age + I(age**2) + np.log(Q('head size'))"),
        ("I(age^2 + 1) + scale(age) - 1", "age + I(age**2)"),
        (["head size", "sex"], "Q('head size') + sex"),
    ],
)
def test_design_spans_patsy_column_space(formula, patsy_formula):
    encoder, notes = fit_encoder(formula)
    design = encoder.build_design(TABLE)
    expected = np.asarray(patsy.dmatrix(patsy_formula or formula, TABLE))
    assert design.shape == expected.shape and not notes
    np.testing.assert_allclose(design @ np.linalg.pinv(design) @ expected, expected, atol=1e-6)


def test_deserialized_encoder_reproduces_design_rows():
    encoder, _ = fit_encoder("bs(age, 4) + cr(`head size`, 3) + poly(age, 4):sex + C(site)")
    stored = DesignEncoder(**json.loads(json.dumps(asdict(encoder))))
    np.testing.assert_allclose(
        stored.build_design(TABLE.iloc[[9, 3]]), encoder.build_design(TABLE)[[9, 3]]
    )


def test_encoder_drops_and_reports_redundant_covariates():
    table = TABLE.assign(months=12 * TABLE.age + 3, scanner="Prisma", tesla=3)
    encoder, notes = fit_encoder("age + sex + months + scanner + tesla", table)
    assert encoder.kept == ["Intercept", "age", "sex[T.M]"]
    assert "months is collinear with 'age'," in notes[0]
    assert "tesla is constant" in notes[1] and "scanner is constant" in notes[2]


def test_encoder_merges_levels_that_differ_in_letter_case():
    table = TABLE.assign(sex=TABLE.sex.mask(TABLE.age > 50, TABLE.sex.str.lower()))
    np.testing.assert_array_equal(
        fit_encoder("sex", table)[0].build_design(table), fit_encoder("sex")[0].build_design(TABLE)
    )


@pytest.mark.parametrize(
    "formula",
    [
        "I(open('{}', 'w'))",
        "__import__('pathlib').Path('{}').touch()",
        "{{age.to_csv('{}')}}",
        "C(sex, open('{}', 'w'))",
        "bs(age, df=open('{}', 'w'))",
    ],
)
def test_formula_does_not_execute_code(formula, tmp_path):
    with pytest.raises(bn.InputError):
        fit_encoder(formula.format(tmp_path / "ran"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("age +* sex", "cannot be read"),
        ("head size", "backticks"),
        ("age + age^2", r"Write I\(age\*\*2\)"),
        ("y ~ age", "as a sum"),
        ("log(age - 40)", "not finite"),
        ("typed", "'89\\+' is not a number"),
        ("date", "too many for categories"),
        ("*".join("abcdefghijklmnopqrstuvwxyz"), "too many terms"),
    ],
)
def test_invalid_formula_or_column_error_states_cause(formula, message):
    table = TABLE.assign(
        typed=["89+", *TABLE.age[1:].astype(str)], date=[f"2020-01-{d}" for d in range(80)]
    )
    with pytest.raises(bn.InputError, match=message):
        fit_encoder(formula, table)
