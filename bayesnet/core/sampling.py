"""The numbers of chains and draws of a posterior."""

from dataclasses import dataclass
from typing import Self

from bayesnet.core.options import check_count


@dataclass(frozen=True)
class Sampling:
    """The size of an MCMC run.

    Attributes:
        chain_count: The number of chains.
        draw_count: The draws per chain in the first round. Each later round adds half as many.
        max_round_count: The limit on the rounds, which are added until the chains converge.
    """

    chain_count: int = 4
    draw_count: int = 1000
    max_round_count: int = 11

    @classmethod
    def from_arguments(cls, chains: int | None, draws: int | None) -> Self:
        """Validate the `chains` and `draws` of `Model.fit`. Explicit `draws` imply one round."""
        check_count("chains", chains, 1)
        check_count("draws", draws, 4)
        max_round_count = cls.max_round_count if draws is None else 1
        return cls(chains or cls.chain_count, draws or cls.draw_count, max_round_count)

    @property
    def total_draw_count(self) -> int:
        """The number of draws in all chains, in the first round."""
        return self.chain_count * self.draw_count
