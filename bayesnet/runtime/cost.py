"""Estimates of a run's time and memory, from the size of its data."""

from dataclasses import dataclass, replace

from bayesnet.runtime.resources import check_memory, format_gigabytes

FLOPS_PER_CORE = 8e10  # in a float32 matrix product, approximately, on the benchmark machine
BASELINE_BYTES = 3.5e8  # the interpreter and the imported libraries
BYTES_PER_VARIANT = 300  # one row of the variant table


@dataclass(frozen=True)
class Cost:
    """An approximate cost: the time of a search or a sampler also depends on the data's values.

    Attributes:
        serial_seconds: Time that more cores do not reduce.
        parallel_seconds: CPU time that is divided among the cores.
        resident_bytes: Memory for the data.
        working_bytes: Memory for each fit in progress.
        bytes_per_core: Memory for each active core.
        max_concurrent_fits: The number of fits that can be in progress at once.
    """

    serial_seconds: float
    parallel_seconds: float
    resident_bytes: float
    working_bytes: float
    bytes_per_core: float = 0
    max_concurrent_fits: int = 1

    @classmethod
    def from_concurrent_jobs(cls, costs: "list[Cost]") -> "Cost":
        """Combine the `costs` of jobs whose fits run on the same workers."""
        return cls(
            serial_seconds=sum(cost.serial_seconds for cost in costs),
            parallel_seconds=sum(cost.parallel_seconds for cost in costs),
            resident_bytes=max(cost.resident_bytes for cost in costs),
            working_bytes=max(cost.working_bytes for cost in costs),
            bytes_per_core=max(cost.bytes_per_core for cost in costs),
            max_concurrent_fits=sum(cost.max_concurrent_fits for cost in costs),
        )

    def repeat_concurrently(self, fit_count: int, subject_fraction: float = 1.0) -> "Cost":
        """Return the cost of `fit_count` concurrent fits on `subject_fraction` of the subjects."""
        seconds = (self.serial_seconds + self.parallel_seconds) * fit_count * subject_fraction
        return replace(
            self,
            serial_seconds=0,
            parallel_seconds=seconds,
            working_bytes=self.working_bytes * subject_fraction,
            max_concurrent_fits=fit_count,
        )

    def repeat_sequentially(self, fit_count: int) -> "Cost":
        """Return the cost of `fit_count` consecutive fits."""
        return replace(
            self,
            serial_seconds=self.serial_seconds * fit_count,
            parallel_seconds=self.parallel_seconds * fit_count,
        )

    def estimate_seconds(self, core_count: int) -> float:
        """Return the wall time on `core_count` cores."""
        if self.max_concurrent_fits > 1:  # each concurrent fit uses one core
            core_count = min(core_count, self.max_concurrent_fits)
        return self.serial_seconds + self.parallel_seconds / core_count

    def estimate_memory(self, core_count: int) -> float:
        """Return the peak memory in bytes, with `core_count` active local cores."""
        return (
            BASELINE_BYTES
            + self.resident_bytes
            + self.working_bytes * min(self.max_concurrent_fits, core_count)
            + self.bytes_per_core * core_count
        )

    def check_and_describe(self, worker_count: int, cluster_core_count: int | None) -> str:
        """Check the memory estimate against the limit, and format both estimates as one line.

        Args:
            worker_count: The number of local cores.
            cluster_core_count: The number of cores of the cluster, or None without a cluster.

        Raises:
            ResourceError: If the estimate exceeds the memory limit of this process.
        """
        local_core_count = worker_count if cluster_core_count is None else 1
        core_count = cluster_core_count or worker_count
        memory_bytes = self.estimate_memory(local_core_count)
        hint = "Request more memory, or use fewer subjects or nodes."
        check_memory(self.estimate_memory(1), "This run", hint)
        check_memory(memory_bytes, f"On {local_core_count} workers, this run", "Use fewer workers.")
        time_text = format_duration(self.estimate_seconds(core_count))
        memory_text = format_gigabytes(memory_bytes)
        core_text = "1 core" if core_count == 1 else f"{core_count:,} cores"
        if cluster_core_count:
            core_text += " of the cluster"
        return f"{'Estimate:':<13}{time_text} on {core_text}, and {memory_text} of memory"


def format_duration(seconds: float) -> str:
    """Format an estimate of `seconds` at the coarse precision that it has."""
    for unit_name, unit_seconds in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * unit_seconds:
            return f"about {seconds / unit_seconds:,.0f} {unit_name}"
    return "about a minute" if seconds > 40 else "under a minute"
