"""Each centre's mean distance to its nearest others, exactly, as a dask graph.

Blocks that lie together form a group (`groups`), and a group's centres are cut into disjoint cells
(`ops/cells.py`). A cell answers most of its centres from its own k-d tree. The few whose neighbours
may lie outside are unsettled, and ask the group's other cells, then the other groups (`searching`).
Distances to another scene use the same groups and cells (`between`).
"""
