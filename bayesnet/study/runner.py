"""Execution of a study: its fit, scan or simulation, and the output files of each."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import pandas as pd

from bayesnet.core.fit import Fit
from bayesnet.core.imaging import ImagingModel
from bayesnet.core.model import Model
from bayesnet.core.options import check_count
from bayesnet.core.run import choose_seed
from bayesnet.core.simulation import ExampleDataset
from bayesnet.errors import InputError
from bayesnet.io.atomic_write import write_atomically, write_csv, write_figure
from bayesnet.runtime.progress import Progress
from bayesnet.study.config import Study
from bayesnet.study.output_directory import REPORT_FILE, STUDY_FILE, OutputDirectory
from bayesnet.zoo import FIT_FILE

SIMULATED_DATA_DIRECTORY = "simulated-data"


@dataclass(frozen=True)
class StudyResult:
    """The result of `fit_study`.

    Attributes:
        fit: The fit.
        output_directory: The directory that contains its files.
        truth_comparison: The estimates and the true effects, if the data were simulated.
    """

    fit: Fit
    output_directory: Path
    truth_comparison: pd.DataFrame | None


def fit_study(study: Study, *, overwrite: bool = False, quiet: bool = False) -> StudyResult:
    """Fit the model, and write the fit, its tables, its report and the study file that repeats it.

    Args:
        study: The model and the run settings.
        overwrite: Whether to replace existing outputs.
        quiet: Whether to suppress progress output.
    """
    table_files = [f"{name}.csv" for name in study.model_class.fit_type.all_table_names()]
    output_names = [FIT_FILE, *table_files, "planted.csv", REPORT_FILE]
    study, directory, dataset = _prepare_run(study, output_names, overwrite, quiet)
    fit = study.build_model().fit(
        study.method,
        seed=study.seed,
        chains=study.chains,
        draws=study.draws,
        **directory.configure_run(study, quiet),
    )
    truth_comparison = None if dataset is None else dataset.compare(fit)
    with stage_study_outputs(study, directory) as staging_directory:
        fit.save(staging_directory / FIT_FILE)
        for name, table in fit.tables().items():
            if table is not None:
                write_csv(table, staging_directory / f"{name}.csv")
        if truth_comparison is not None:
            write_csv(fit.diagnose().marked(truth_comparison), staging_directory / "planted.csv")
        note = f"The report failed, but the fit and its tables are in {directory.path}."
        with directory.defer_errors(note):
            fit.report(staging_directory / REPORT_FILE)
        archive_directory = directory.archive_derived_outputs(study.format_toml(directory.path))
        if archive_directory is not None:
            message = f"Moved the files derived from the previous fit to {archive_directory}"
            Progress(quiet).log_message(message)
    return StudyResult(fit, directory.path, truth_comparison)


def scan_study(study: Study, *, overwrite: bool = False, quiet: bool = False) -> pd.DataFrame:
    """Test each SNP or exposure, and write the table, its figure and the study file.

    Args:
        study: The model and the run settings.
        overwrite: Whether to replace existing outputs.
        quiet: Whether to suppress progress output.

    Returns:
        The scan table, with one row per SNP or exposure.
    """
    from bayesnet.plotting.genome import build_scan_figure  # imports matplotlib, which is slow

    if not issubclass(study.model_class, ImagingModel):
        raise InputError(
            f"The model {study.model} has no SNPs to scan. Scans apply to nrss and blnr."
        )
    output_names = ["scan.csv", "scan.png", "partition.csv", "dropped.csv"]
    study, directory, model = prepare_analysis(study, output_names, overwrite, quiet)
    table = cast(ImagingModel, model).scan(study.seed, **directory.configure_run(study, quiet))
    partition = table.attrs.get("partition")
    table.attrs = {}  # pandas deep-copies `attrs` in every operation
    with stage_study_outputs(study, directory) as staging_directory:
        write_csv(table, staging_directory / "scan.csv")
        write_csv(model.dropped, staging_directory / "dropped.csv")
        if partition:
            blocks = pd.Series(partition, name="block").rename_axis("node")
            write_csv(blocks, staging_directory / "partition.csv")
        write_figure(build_scan_figure(table, table["p_value"]), staging_directory / "scan.png")
    return table


def simulate_and_write_study(study: Study, *, overwrite: bool = False, quiet: bool = False) -> Path:
    """Write a study's simulated data, and the study file that fits them.

    Args:
        study: A study whose `simulate` is set.
        overwrite: Whether to replace an existing study file.
        quiet: Whether to suppress progress output.

    Returns:
        The path of the study file.
    """
    study, directory, _ = _prepare_run(study, [], overwrite, quiet)
    with stage_study_outputs(study, directory):
        pass  # the study file is the only staged output
    return directory.path / STUDY_FILE


def prepare_analysis(
    study: Study, output_names: list[str], overwrite: bool, quiet: bool
) -> tuple[Study, OutputDirectory, Model]:
    """Prepare a run other than a fit, such as a scan or stability selection.

    Args:
        study: The model and the run settings, without `method`, `chains` or `draws`.
        output_names: The files that the run may write, apart from study.toml.
        overwrite: Whether to replace existing outputs.
        quiet: Whether to suppress progress output.

    Returns:
        The study with its seed set, its output directory, and its model.
    """
    provided = [name for name in ("method", "chains", "draws") if getattr(study, name) is not None]
    if provided:
        raise InputError(
            f"method, chains and draws apply only to a fit. Omit {' and '.join(provided)}."
        )
    study, directory, _ = _prepare_run(study, output_names, overwrite, quiet)
    return study, directory, study.build_model()


@contextmanager
def stage_study_outputs(study: Study, directory: OutputDirectory) -> Iterator[Path]:
    """Yield the staging directory of `directory`, and add the study.toml that repeats `study`."""
    with directory.stage_outputs() as staging_directory:
        yield staging_directory
        with write_atomically(staging_directory / STUDY_FILE) as temporary_path:
            temporary_path.write_text(study.format_toml(directory.path), encoding="utf-8")


def _prepare_run(
    study: Study, output_names: list[str], overwrite: bool, quiet: bool
) -> tuple[Study, OutputDirectory, ExampleDataset | None]:
    """Check the output directory, set the seed, and write the simulated data, if any."""
    check_count("seed", study.seed, 0)
    directory = OutputDirectory(study.out, [*output_names, STUDY_FILE], overwrite)
    seed = choose_seed(directory.checkpoint) if study.seed is None else study.seed
    study = replace(study, seed=seed)
    if study.simulate is None:
        return study, directory, None
    data_directory = directory.path / SIMULATED_DATA_DIRECTORY
    Progress(quiet).log_message(f"Writing simulated data to {data_directory}")
    dataset = study.model_class.simulations[study.simulate](data_directory, seed)
    study = replace(study, options=dataset.options | study.options, simulate=None)
    return study, directory, dataset
