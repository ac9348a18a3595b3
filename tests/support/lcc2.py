"""LCC2 scenes, as XGRIDS scanners lay them out."""

import json
from pathlib import Path

from tests.support.synthetic import write_file


def write_lcc2(folder, levels, *, environment=None, listed=False, name="scan.lcc2"):
    """Write `levels`, lists of scenes from the finest, and return the index.

    Children are a list if `listed`, else an object. Two nodes share each file.
    """
    folder, files, below = Path(folder), [], []

    def write_part(scene):
        files.append(f"data/3dgs/{len(files)}.sog")
        scene.write_bundle(folder / files[-1])
        return len(files) - 1

    def children(nodes):
        return nodes if listed else {str(index): node for index, node in enumerate(nodes)}

    data = {} if environment is None else {"env": {"name": write_part(environment)}}
    for scenes in levels:
        nodes = []
        for scene in scenes:
            file, half = write_part(scene), scene.count // 2
            for start, count in (0, half), (half, scene.count - half):
                nodes.append({"data": {"3dgs": {"name": file, "start": start, "count": count}}})
        nodes.reverse()  # the order of the rows is that of the files, not of the nodes
        nodes[0]["child"] = children(below)
        below = nodes
    index = {
        "version": "0.0.3",
        "totalLevels": len(levels),
        "lodSplats": [sum(scene.count for scene in scenes) for scenes in levels],
        "splatType": ".sog",
        "root": {"splatFiles": files, "data": data, "child": children(below)},
    }
    return write_file(folder / name, json.dumps(index).encode())
