"""Shared fixtures: figure cleanup, public datasets, reference outputs, oracles and an NRSS fit."""

import json
import shutil
import subprocess
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import bayesnet as bn
from tests.support.nrss_studies import make_small_study

matplotlib.use("Agg")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def real_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the public data sets, which are not part of this repository")
    return SHARED_DATA


@pytest.fixture(scope="session")
def reference():
    """A function from a case's name to its directory and the R packages' outputs on it."""
    directory = SHARED_DATA.with_name("references")
    if not directory.is_dir():
        pytest.skip("needs the R packages' outputs, which are not part of this repository")
    return lambda case: (
        directory / case,
        json.loads((directory / case / "expected.json").read_text()),
    )


@pytest.fixture(scope="session")
def plink2():
    """A function that runs PLINK 2 in a directory."""
    if not shutil.which("plink2"):
        pytest.skip("needs plink2 as an oracle")

    def run_plink2(directory, arguments):
        subprocess.run(
            ["plink2", *arguments.split()], cwd=directory, check=True, capture_output=True
        )

    return run_plink2


@pytest.fixture(scope="session")
def rscript():
    """A function that runs R code in a directory."""
    packages = "library(mgcv); library(survival)"
    if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", packages]).returncode:
        pytest.skip("needs R, with mgcv and survival, as an oracle")

    def run_r_script(directory, code):
        (directory / "oracle.R").write_text(code)
        subprocess.run(["Rscript", "oracle.R"], cwd=directory, check=True, capture_output=True)

    return run_r_script


@pytest.fixture(scope="session")
def study():
    return make_small_study(seed=0)


@pytest.fixture(scope="session")
def model(study):
    return bn.NRSS(study.connectomes, study.genotypes, study.participants, covariates="age + sex")


@pytest.fixture(scope="session")
def fit(model):
    return model.fit(seed=1, quiet=True)
