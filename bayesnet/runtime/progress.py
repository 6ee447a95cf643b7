"""Progress output on standard error: bars on a terminal, and log lines otherwise."""

import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

SECONDS_BETWEEN_LINES = 10


@dataclass(frozen=True)
class Progress:
    """The progress output of a run. With `quiet`, nothing is printed."""

    quiet: bool = False

    @property
    def shows_bars(self) -> bool:
        """Whether output is enabled and standard error is a terminal."""
        return not self.quiet and sys.stderr.isatty()

    def log_message(self, message: object) -> None:
        """Print `message` as one line."""
        if not self.quiet:
            print(message, file=sys.stderr, flush=True)

    def track_items[T](self, items: Iterable[T], total: int, label: str) -> Iterator[T]:
        """Yield `items`, and display `label` with the completed fraction of `total`."""
        if self.quiet:
            yield from items
        elif self.shows_bars:
            from rich.console import Console
            from rich.progress import track

            yield from track(items, label, total, console=Console(stderr=True), transient=True)
        else:
            last_log_time = time.monotonic()
            for completed_count, item in enumerate(items, start=1):
                yield item
                if time.monotonic() - last_log_time >= SECONDS_BETWEEN_LINES:
                    self.log_message(f"{label}: {completed_count / total:.0%}")
                    last_log_time = time.monotonic()
