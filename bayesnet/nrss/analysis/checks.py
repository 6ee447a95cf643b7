"""The diagnostics of an NRSS search."""

from bayesnet.core.diagnostics import Check
from bayesnet.errors import format_examples
from bayesnet.nrss.schema import NRSSMetadata

HIGH_INFLATION = 1.2
MAX_INFLATION = 1.5


def list_checks(metadata: NRSSMetadata) -> list[Check]:
    """Check the search's convergence, the scan's calibration and the effect of the priors."""
    message = f"The search ended in round {metadata.round_count}, and EM reached its mode."
    if not metadata.converged:
        message = (
            f"After {metadata.round_count} rounds, terms were still entering or EM had not "
            "converged. Add the covariates that explain the most, such as site and ancestry, or "
            "lower fdr."
        )
    checks = [Check("Convergence", metadata.converged, message)]
    if metadata.exposure_levels is None:
        checks.append(_check_calibration(metadata.inflation_factor))
    if metadata.restored_snps:
        restored_snps = format_examples(metadata.restored_snps)
        message = (
            f"The priors shrink significant effects of {restored_snps} to zero, "
            "so those terms are shown as estimated under the default priors. Weaken the priors."
        )
        checks.append(Check("Prior", True, message, caution=True))
    return checks


def _check_calibration(inflation_factor: float | None) -> Check:
    """Check `inflation_factor`. Most SNPs are null, so inflation indicates a miscalibration."""
    if inflation_factor is None:
        return Check(
            "Scan calibration", True, "There are too few unlinked SNPs.", is_evaluated=False
        )
    message = f"The genomic inflation factor is {inflation_factor:.2f}."
    is_high = inflation_factor > HIGH_INFLATION
    if is_high:
        message += " Declare relatives, and add site, batch and ancestry to the covariates."
    return Check("Scan calibration", inflation_factor <= MAX_INFLATION, message, is_high)
