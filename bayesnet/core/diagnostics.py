"""The results of diagnostic checks on a fit."""

from dataclasses import dataclass

import pandas as pd

FAILURE_LABEL = "FAILED its diagnostics"


@dataclass(frozen=True)
class Check:
    """The result of one diagnostic check.

    Attributes:
        name: What was checked.
        ok: False if the check failed.
        message: The result. Unless the check passed, it ends with a hint.
        caution: Whether the fit is valid, but some use of it may not be.
        is_evaluated: False if there are too few data or draws to run the check.
    """

    name: str
    ok: bool
    message: str
    caution: bool = False
    is_evaluated: bool = True

    @property
    def status(self) -> str:
        """One of "passed", "caution", "FAILED" and "not evaluated"."""
        if not self.is_evaluated:
            return "not evaluated"
        if not self.ok:
            return "FAILED"
        return "caution" if self.caution else "passed"

    def __str__(self) -> str:
        return f"{self.name}: {self.status}. {self.message}"


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """All of a fit's checks."""

    checks: tuple[Check, ...]

    @property
    def ok(self) -> bool:
        """Whether no check failed."""
        return all(check.ok for check in self.checks)

    def marked(self, table: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
        """Return `table` for export: if a check failed, with a last column `fit` that states it."""
        return table if self.ok else pd.DataFrame(table).assign(fit=FAILURE_LABEL)

    def __repr__(self) -> str:
        return "\n".join(map(str, self.checks))
