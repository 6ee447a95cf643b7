"""The base class of connectome models, and the options for reading their input files."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self, Unpack

import pandas as pd
import xarray as xr

from bayesnet.core.fit import Fit
from bayesnet.core.model import Model
from bayesnet.core.run import Running
from bayesnet.data.atlas import AtlasSource
from bayesnet.data.cohort.subject_ids import IdMap
from bayesnet.data.connectome_files import ConnectomeSource, load_connectomes
from bayesnet.data.connectomes import Connectomes
from bayesnet.data.genotype_files import GenotypeSource, load_genotypes
from bayesnet.data.genotypes import Genotypes
from bayesnet.data.transforms import Transform
from bayesnet.io.connectomes.symmetry import EdgeOrder, Symmetrize
from bayesnet.io.netcdf import table_to_group

_SOURCE_OPTION = "connectomes"


@dataclass(frozen=True)
class _PreloadedInputs:
    """The value of `_SOURCE_OPTION` in a refit, which passes its inputs to the constructor."""

    inputs: Any


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class InputOptions:
    """The options for reading input files, which `bayesnet inspect` also accepts."""

    transform: Annotated[Transform | None, "A transform of the edge weights."] = None
    variable: Annotated[
        str | None, "Which matrix, weight or file type, if the connectomes contain several."
    ] = None
    symmetrize: Annotated[
        Symmetrize | None, "How to combine the two directions of asymmetric matrices."
    ] = None
    edge_order: Annotated[
        EdgeOrder | None, "For scans × edges: upper as numpy.triu_indices, lower as nilearn."
    ] = None
    atlas: Annotated[AtlasSource | None, "A table or list that names the nodes."] = None
    drop_nodes: Annotated[Sequence[str] | None, "Nodes to exclude."] = None
    qc: Annotated[bool, "Filter samples and SNPs by missingness, frequency and Hardy-Weinberg."] = (
        False
    )
    keep_x: Annotated[bool, "Keep chromosome X, with males coded as 0 or 2."] = False
    id_map: Annotated[IdMap | None, "A table with all IDs of one subject in each row."] = None

    def read_connectomes(self, source: ConnectomeSource, subject: str | None) -> Connectomes:
        """Read `source` with these options. `subject` names the ID column, if there is one."""
        names = ("transform", "variable", "symmetrize", "edge_order", "atlas", "drop_nodes")
        return load_connectomes(
            source, subject=subject, **{name: getattr(self, name) for name in names}
        )

    def read_genotypes(self, source: GenotypeSource, subject: str | None) -> Genotypes:
        """Read `source` with these options. `subject` names the ID column, if there is one."""
        genotypes = load_genotypes(source, subject, self.keep_x)
        return genotypes.qc() if self.qc else genotypes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ImagingModel[F: Fit](Model[F], InputOptions):
    """The base class of models whose outcome is a connectome, in the option `connectomes`."""

    _loaded_inputs: Any = field(init=False, default=None)  # the result of `_load_inputs`

    @abstractmethod
    def scan(self, seed: int | None = None, **run_options: Unpack[Running]) -> pd.DataFrame:
        """Test each SNP or exposure marginally.

        Args:
            seed: The random seed. By default, a new one.
            **run_options: See `Running`.

        Returns:
            A table indexed by SNP or exposure, with a calibrated `p_value`.
        """

    def _load_inputs[T](self, read_inputs: Callable[[], T]) -> T:
        """Initialize `_loaded_inputs`, from `__post_init__`.

        Args:
            read_inputs: Reads and joins all of the model's files, and returns one record with the
                cohort and any other input. It is not called for a model from `_with_inputs`.

        Returns:
            That record.
        """
        source = getattr(self, _SOURCE_OPTION)
        inputs = source.inputs if isinstance(source, _PreloadedInputs) else read_inputs()
        self._initialize_fields(_loaded_inputs=inputs)
        return inputs

    def _with_inputs(self, inputs: object, **options: Any) -> Self:
        """Construct this model on another record of `_load_inputs`, without reading any file.

        The resolved priors are retained, even those whose default depends on the sample size.

        Args:
            inputs: The record, such as `_loaded_inputs` with a subset of its cohort.
            **options: Options to replace. One that only `read_inputs` uses has no effect.
        """
        priors = self.priors if self.resolved_priors is None else self._get_prior_values()
        changes: dict[str, Any] = {_SOURCE_OPTION: _PreloadedInputs(inputs), "priors": priors}
        return replace(self, **(changes | options))

    def _with_priors(self, changes: Mapping[str, float]) -> Self:
        if self._loaded_inputs is None:  # a third-party subclass need not call `_load_inputs`
            return super()._with_priors(changes)
        return self._with_inputs(
            self._loaded_inputs, priors={**self._get_prior_values(), **changes}
        )


def build_coordinates_group(connectomes: Connectomes) -> dict[str, xr.Dataset]:
    """Return the group of node coordinates by name, or {} if the atlas is missing any."""
    if connectomes.atlas is None:
        return {}
    coordinates = connectomes.atlas[["x", "y", "z"]]
    if coordinates.isna().any(axis=None):
        return {}
    return {"places": table_to_group(coordinates, "place")}
