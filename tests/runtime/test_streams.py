"""The registry of random stream keys."""

import pytest

from bayesnet.runtime import streams


@pytest.mark.parametrize("prefix", ["NRSS_", "BLNR_", "RIPEER_", "COX_"])
def test_keys_within_one_fit_are_distinct(prefix):
    keys = {name: key for name, key in vars(streams).items() if name.startswith(prefix)}
    keys.pop("RIPEER_MAP_DRAWS", None)  # only method="map" uses it, instead of the penalty draws
    assert keys
    if prefix == "COX_":
        keys["FOLDS"] = streams.FOLDS
    all_keys = [*keys.values(), streams.PREDICTIVE, streams.NUTS]
    assert len(set(all_keys)) == len(all_keys)
