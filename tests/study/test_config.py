"""Validation of study files."""

import pytest

from bayesnet.errors import InputError
from bayesnet.study.config import Study


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("seed = 1.5", "seed must be"),
        ("seed = 2020-01-01", "seed must be"),
        ("priors = 3", "priors must be"),
        ('format_version = "2"', "format_version is '2'"),
        ('out = ["a", "b"]', "out must be"),
        ("out = {a = 1}", "out must be"),
        ('data = "~no-such-user/data.csv"', "data refers to an unknown home directory"),
        ("features = 2020-01-01", "features must be"),
        ("network = 12:00:00", "network must be"),
        ("data = {a = 1}", "data must be"),
        ("data = [{a = 1}]", "data cannot contain"),
        ('features = ["a", 2020-01-01]', "features cannot contain"),
        ("priors = {a = 2020-01-01}", "priors cannot contain"),
        ("seed = ", "cannot be read as a TOML study file"),
        pytest.param("seed = " + "9" * 5000, "cannot be read", id="long integer"),
        pytest.param("seed = " + "[" * 2000 + "]" * 2000, "cannot be read", id="deep nesting"),
        pytest.param("data" + ".a" * 20 + " = 1", "nested more than", id="deep table"),
    ],
)
def test_malformed_value_raises_input_error(line, message, tmp_path):
    path = tmp_path / "study.toml"
    path.write_text(f'model = "ripeer"\nsimulate = "example"\n{line}\n')
    with pytest.raises(InputError, match=f"study.toml.*{message}"):
        Study.from_file(path)


def test_mapping_option_accepts_table_of_arrays():
    values = {"model": "nrss", "simulate": "example", "snp_sets": {"a": ["rs1", "rs2"]}}
    assert Study.from_values(values).options == {"snp_sets": {"a": ["rs1", "rs2"]}}
