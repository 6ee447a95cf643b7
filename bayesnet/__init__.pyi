"""The public names. `__init__.py` reads this file, and imports each name on first use."""

from .blnr.model import BLNR as BLNR
from .core.predictive import predictive_check as predictive_check
from .cox.network_model import NetworkCox as NetworkCox
from .cox.penalized_model import PenalizedCox as PenalizedCox
from .data.annotations import nearest_genes as nearest_genes
from .data.annotations import read_genes as read_genes
from .data.atlas import read_atlas as read_atlas
from .data.cohort.tabular import join_tables as join_tables
from .data.connectome_files import read_connectomes as read_connectomes
from .data.connectomes import Connectomes as Connectomes
from .data.covariation import covariation_graph as covariation_graph
from .data.genotype_files import read_genotypes as read_genotypes
from .data.genotypes import Genotypes as Genotypes
from .data.graphs import read_graph as read_graph
from .data.tables import read_table as read_table
from .errors import DependencyError as DependencyError
from .errors import InputError as InputError
from .errors import ResourceError as ResourceError
from .model_selection.cross_validation import cross_validate as cross_validate
from .model_selection.leave_one_out import compare as compare
from .nrss.model import NRSS as NRSS
from .ripeer.model import RiPEER as RiPEER
from .zoo import load as load

__version__: str
