"""The results of NetworkCox."""

from functools import cached_property

import pandas as pd

from bayesnet.core.metadata import read_draw_shape
from bayesnet.cox import report_text, schema
from bayesnet.cox.fit import TABLE_NAMES, CoxFit
from bayesnet.cox.inference.assessment import select_by_probability

MIN_ANY_EFFECT_PROBABILITY = 0.95  # above it, an empty selection lists the likeliest features
LIKELY_FEATURE_COUNT = 3


class NetworkCoxFit(CoxFit):
    """The posterior of NetworkCox."""

    model_name = "network-cox"
    title = "Network Cox"
    table_names = (*TABLE_NAMES, "selection")

    @cached_property
    def selection(self) -> pd.DataFrame:
        """By feature: its curve's `size`, and the `probability` that this exceeds `least_effect`.

        The size is the root mean square over the subjects' index, per standard deviation. Posterior
        uncertainty alone can make it large, so `direction` is the probability that the curve has a
        positive inner product with its posterior mean. A feature is `selected` if `probability`
        exceeds 0.5 and `direction` exceeds 0.975.
        """
        return select_by_probability(schema.read_curve_sizes(self.idata).set_axis(self.features))

    def methods(self) -> str:
        """Return a methods paragraph for this fit."""
        chain_count, draw_count = read_draw_shape(self.idata)
        return report_text.format_network_methods(
            self._fit_metadata,
            self._network_metadata,
            feature_count=len(self.features),
            index_name=self.index,
            has_edges=not self.edges.empty,
            chain_count=chain_count,
            draw_count=draw_count,
        )

    def _list_likely_features(self) -> list[str]:
        if self._network_metadata.any_effect_probability <= MIN_ANY_EFFECT_PROBABILITY:
            return []
        return self.selection["probability"].nlargest(LIKELY_FEATURE_COUNT).index.tolist()

    @property
    def _network_metadata(self) -> schema.NetworkMetadata:
        return schema.NetworkMetadata.from_tree(self.idata)
