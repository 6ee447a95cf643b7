"""Properties of the package that the import contracts do not check."""

from graphlib import TopologicalSorter

import grimp


def test_modules_have_no_import_cycle():
    """grimp also sees imports inside functions and under `TYPE_CHECKING`."""
    graph = grimp.build_graph("bayesnet", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "bayesnet.report.html" in imports["bayesnet.core.fit"]
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
