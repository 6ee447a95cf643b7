"""The commands specific to NRSS: `tune`, `stability`, `annotate`, `replicate` and `prior`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pandas as pd

from bayesnet import zoo
from bayesnet.cli.arguments import CommandParser
from bayesnet.cli.commands.fit import parse_analysis_arguments
from bayesnet.cli.commands.saved_fits import run_on_saved_fit
from bayesnet.cli.formatting import print_table
from bayesnet.core.diagnostics import Diagnosis
from bayesnet.core.imaging import InputOptions
from bayesnet.core.options import check_count, get_options
from bayesnet.data.annotations import load_genes
from bayesnet.data.cohort.pedigree import Relatives
from bayesnet.errors import InputError
from bayesnet.genetics.annotation import DEFAULT_GENE_WINDOW
from bayesnet.io.atomic_write import check_output_directory, write_csv, write_figure
from bayesnet.io.paths import PathLike, expand_user
from bayesnet.nrss.fit import NRSSFit
from bayesnet.nrss.model import DEFAULT_SPLIT_COUNT, DEFAULT_STABILITY_THRESHOLD, NRSS
from bayesnet.nrss.tables import relabel_for_exposures
from bayesnet.study.config import Study
from bayesnet.study.runner import prepare_analysis, stage_study_outputs

TUNING_FILE = "tuning.csv"
STABILITY_TABLE_FILES = ("stable_snps.csv", "stable_edges.csv", "settings.csv")
STABILITY_FIGURE_FILE = "stability.png"
SUMMARY_STATISTICS_FILE = "summary_statistics.tsv"


@dataclass(frozen=True, kw_only=True)
class TuneOptions:
    """The options of `bayesnet tune`, in addition to the model's."""

    settings: Annotated[
        Mapping[str, Sequence[float]] | None,
        "The priors to try, in every combination: psi=0,1,2. By default, nine settings.",
    ] = None


@dataclass(frozen=True, kw_only=True)
class StabilityOptions(TuneOptions):
    """The options of `bayesnet stability`, in addition to the model's."""

    splits: Annotated[int, "How many random halves of the subjects are fitted."] = (
        DEFAULT_SPLIT_COUNT
    )
    threshold: Annotated[float, "The frequency from which a SNP is stable."] = (
        DEFAULT_STABILITY_THRESHOLD
    )


@dataclass(frozen=True, kw_only=True)
class AnnotateOptions:
    """The options of `bayesnet annotate`."""

    genes: Annotated[PathLike | None, "Gene ranges: BED, GFF3, GTF or PLINK's."] = None
    pathways: Annotated[PathLike | None, "Gene sets, as GMT. They need the genes."] = None
    eqtls: Annotated[PathLike | None, "A table with snp, gene, tissue and p_value."] = None
    window: Annotated[int, "How many base pairs a gene may lie from a SNP."] = DEFAULT_GENE_WINDOW
    edge_shares: Annotated[bool, "Count cross-hemisphere and cortex-subcortex edges."] = False
    atlas: Annotated[PathLike | None, "For those counts, if the nodes' names do not tell."] = None
    summary_statistics: Annotated[bool, "Write the scan in the GWAS-SSF layout."] = False


@dataclass(frozen=True, eq=False, kw_only=True)
class ReplicateOptions(InputOptions):
    """The options of `bayesnet replicate`. The transform is by default the fit's."""

    connectomes: Annotated[PathLike | list[PathLike], "The new cohort's networks."]
    genotypes: Annotated[PathLike | list[PathLike] | None, "Its genotypes, for a fit of SNPs."] = (
        None
    )
    data: Annotated[PathLike | None, "Its table of covariates."] = None
    covariates: Annotated[str | Sequence[str] | None, "By default, the fit's formula."] = None
    relatives: Annotated[Relatives | None, "Its column of family IDs, or a kinship table."] = None
    ancestry: Annotated[int | None, "How many components to adjust for."] = None
    visit: Annotated[str | None, "The visit to analyze, if subjects have several scans."] = None
    subject: Annotated[str | None, "The ID column, if it has an unusual name."] = None


def handle_tune(parser: CommandParser, arguments: Sequence[str]) -> None:
    """Run `bayesnet tune`: select the prior on held-out subjects."""
    _run_on_subsamples(parser, arguments, TuneOptions, [TUNING_FILE], _write_tuning)


def handle_stability(parser: CommandParser, arguments: Sequence[str]) -> None:
    """Run `bayesnet stability`: stability selection of SNPs and edges."""
    output_names = [*STABILITY_TABLE_FILES, STABILITY_FIGURE_FILE]
    _run_on_subsamples(parser, arguments, StabilityOptions, output_names, _write_stability)


def handle_annotate(parser: CommandParser, arguments: Sequence[str]) -> Diagnosis:
    """Run `bayesnet annotate`: annotate the loci of a saved fit."""
    return run_on_saved_fit(parser, arguments, AnnotateOptions, _load_fit, _write_annotations)


def handle_replicate(parser: CommandParser, arguments: Sequence[str]) -> Diagnosis:
    """Run `bayesnet replicate`: test the loci of a saved fit in a new cohort."""
    return run_on_saved_fit(parser, arguments, ReplicateOptions, _load_fit, _write_replication)


def handle_prior(parser: CommandParser, arguments: Sequence[str]) -> None:
    """Run `bayesnet prior`: write the figure of the prior density, and its correlations."""
    parser.add_options(get_options(Study)[name] for name in ("out", "seed"))
    parser.add_run_flags()
    values = parser.parse_values(arguments)
    seed = values.get("seed")
    check_count("seed", seed, 0)
    output_directory = expand_user(values.get("out", Study.out))
    table = _write_prior(output_directory, seed, values["overwrite"])
    if not values["quiet"]:
        print_table(table)
        print(f"\nThe table and the figure are in {output_directory}")


def _run_on_subsamples(
    parser: CommandParser,
    arguments: Sequence[str],
    options_class: type,
    output_names: list[str],
    write_outputs: Callable[..., tuple[str, pd.DataFrame]],
) -> None:
    """Run a command that refits an NRSS study on subsamples.

    Args:
        parser: The command's empty parser.
        arguments: The model's name or a study file, followed by flags.
        options_class: The dataclass of the command's options.
        output_names: The files that `write_outputs` writes.
        write_outputs: Takes the options, the model, a directory and the run's keyword arguments.
            It writes the files, and returns the summary text and the table to print.
    """
    study, flags = parse_analysis_arguments(parser, arguments, get_options(options_class))
    if study.model != "nrss":
        raise InputError(f"{parser.command} applies to the model nrss, not to {study.model}.")
    overwrite = flags.pop("overwrite")
    quiet = flags.pop("quiet")
    study, directory, model = prepare_analysis(study, output_names, overwrite, quiet)
    run_options = directory.configure_run(study, quiet)
    with stage_study_outputs(study, directory) as staging_directory:
        summary_text, table = write_outputs(
            options_class(**flags), model, staging_directory, seed=study.seed, **run_options
        )
    if not quiet:
        print(f"\n{summary_text}")
        print_table(table)
        print(f"\nThe results are in {directory.path}")


def _write_tuning(
    options: TuneOptions, model: NRSS, output_directory: Path, **run_options: Any
) -> tuple[str, pd.DataFrame]:
    tuning = model.tune(options.settings, **run_options)
    write_csv(tuning.table, output_directory / TUNING_FILE)
    return repr(tuning), tuning.table


def _write_stability(
    options: StabilityOptions, model: NRSS, output_directory: Path, **run_options: Any
) -> tuple[str, pd.DataFrame]:
    from bayesnet.plotting.style import make_panel_row  # imports matplotlib, which is slow

    result = model.stability(
        options.settings, splits=options.splits, threshold=options.threshold, **run_options
    )
    settings = result.settings.assign(
        splits=result.splits, threshold=result.threshold, expected_false=result.expected_false
    )
    tables = [result.snps, result.edges, settings]
    summary = result.summary()
    if model.exposure is not None:
        tables = [relabel_for_exposures(table) for table in tables]
        summary = relabel_for_exposures(summary)
    for file_name, table in zip(STABILITY_TABLE_FILES, tables, strict=True):
        write_csv(table, output_directory / file_name)
    figure, (ax,) = make_panel_row(1, 3.5, 10)
    result.plot_manhattan(ax)
    write_figure(figure, output_directory / STABILITY_FIGURE_FILE)
    return repr(result), summary


def _load_fit(path: Path) -> NRSSFit:
    """Load an NRSS fit from its file, or from the output directory of its run."""
    fit = zoo.load(path)
    if not isinstance(fit, NRSSFit):
        raise InputError(f"{path} contains a {fit.title} fit, which has no loci.")
    return fit


def _write_annotations(
    options: AnnotateOptions, fit: NRSSFit, output_directory: Path, overwrite: bool
) -> list[pd.DataFrame]:
    """Write each requested table, and the summary statistics if they are requested."""
    genes = None if options.genes is None else load_genes(options.genes)
    tables = {}
    if genes is not None:
        tables["locus_genes.csv"] = fit.genes(genes, options.window)
    if options.pathways is not None:
        if genes is None:
            raise InputError("--pathways requires gene ranges. Pass --genes too.")
        tables["locus_pathways.csv"] = fit.pathways(genes, options.pathways, options.window)
    if options.eqtls is not None:
        tables["locus_eqtls.csv"] = fit.eqtls(options.eqtls, genes, options.window)
    if options.edge_shares or options.atlas is not None:
        tables["locus_edge_shares.csv"] = fit.edge_shares(options.atlas)
    output_names = list(tables)
    if options.summary_statistics:
        output_names.append(SUMMARY_STATISTICS_FILE)
    if not output_names:
        raise InputError("No output was requested. See bayesnet annotate --help.")
    check_output_directory(output_directory, output_names, overwrite)
    if options.summary_statistics:
        fit.write_summary_statistics(output_directory / SUMMARY_STATISTICS_FILE)
    for file_name, table in tables.items():
        write_csv(fit.diagnose().marked(table), output_directory / file_name)
    return list(tables.values())


def _write_replication(
    options: ReplicateOptions, fit: NRSSFit, output_directory: Path, overwrite: bool
) -> list[pd.DataFrame]:
    check_output_directory(output_directory, ["replication.csv"], overwrite)
    connectomes = options.read_connectomes(options.connectomes, options.subject)
    genotypes = None
    if options.genotypes is not None:
        genotypes = options.read_genotypes(options.genotypes, options.subject)
    table = fit.replicate(
        connectomes,
        genotypes,
        options.data,
        covariates=options.covariates,
        relatives=options.relatives,
        ancestry=options.ancestry,
        subject=options.subject,
        visit=options.visit,
        id_map=options.id_map,
    )
    write_csv(fit.diagnose().marked(table), output_directory / "replication.csv")
    return [table]


def _write_prior(output_directory: Path, seed: int | None, overwrite: bool) -> pd.DataFrame:
    """Write the density figure and the table of correlations, and return the table."""
    from bayesnet.nrss import prior_draws  # imports PyMC and matplotlib, which are slow

    check_output_directory(output_directory, ["prior.png", "prior_correlations.csv"], overwrite)
    write_figure(prior_draws.density_figure(seed), output_directory / "prior.png")
    table = prior_draws.simulate_correlations(seed=seed)
    write_csv(table, output_directory / "prior_correlations.csv")
    return table
