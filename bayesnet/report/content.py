"""The content of a report, independent of what it describes and of how it is rendered."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class DisplayedCheck(Protocol):
    """A diagnostic check. Its `str` is the line that the report displays."""

    @property
    def status(self) -> str:
        """The status, which is also the line's CSS class."""


@dataclass(frozen=True, kw_only=True)
class ReportContent:
    """The sections of a report, in order.

    Attributes:
        title: The heading.
        finding: The result, in a few sentences.
        checks: The diagnostic checks.
        failure_label: The text that marks the report if a check failed, and otherwise None.
        figures: Each figure, after its caption.
        tables: The tables by name, the main one first.
        description: The data and settings, by label.
        notes: What was assumed about the data.
        exclusion_counts: The number of excluded subjects by reason. None omits the section.
        methods: The methods paragraph. The references of a `CitedText` are listed below it.
        footer: The version, seed and duration.
    """

    title: str
    finding: str
    checks: Sequence[DisplayedCheck]
    failure_label: str | None
    figures: Iterable[tuple[str, "Figure"]]
    tables: Mapping[str, pd.DataFrame]
    description: Mapping[str, str]
    notes: Sequence[str] = ()
    exclusion_counts: Mapping[str, int] | None = None
    methods: str
    footer: str
