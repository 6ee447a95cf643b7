"""Two known findings: BTBR mice lack the corpus callosum; reading is related to connectivity."""

import pandas as pd

from benchmarks.common import parse_arguments, report_results
from tests.support.experiments.nrss_real import analyze_mouse_strains, analyze_reading_score


def main() -> None:
    options = parse_arguments(__doc__)
    results = pd.Series(
        analyze_mouse_strains(options.data, options.seed)
        | analyze_reading_score(options.data, options.seed)
    )
    targets = {
        "BTBR is selected": results["BTBR selected"],
        "it lowers left-to-right isocortex edges": results["BTBR, left to right isocortex"] < -0.5,
        "the reading score is selected": results["reading selected"],
    }
    report_results(results, targets)


if __name__ == "__main__":
    main()
