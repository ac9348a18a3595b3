"""LCC2 scenes, as XGRIDS scanners lay them out."""

import json
from pathlib import Path

from tests.support.synthetic import write_file


def write_lcc2(folder, levels, *, environment=None, listed=False, name="scan.lcc2", kind=".sog"):
    """Write `levels`, lists of scenes from the finest, and return the index.

    Children are a list if `listed`, else an object. Two nodes share each file. For another `kind`
    than `.sog`, a scene is a file's bytes and its fields.
    """
    folder, files, below = Path(folder), [], []

    def write_part(scene):
        files.append(f"data/3dgs/{len(files)}{kind}")
        write_file(folder / files[-1], scene.bundle_bytes() if kind == ".sog" else scene[0])
        return len(files) - 1

    def count_of(scene):
        return scene.count if kind == ".sog" else len(scene[1]["means"])

    def children(nodes):
        return nodes if listed else {str(index): node for index, node in enumerate(nodes)}

    data = {} if environment is None else {"env": {"name": write_part(environment)}}
    for scenes in levels:
        nodes = []
        for scene in scenes:
            file, half = write_part(scene), count_of(scene) // 2
            for start, count in (0, half), (half, count_of(scene) - half):
                nodes.append({"data": {"3dgs": {"name": file, "start": start, "count": count}}})
        nodes.reverse()  # the order of the rows is that of the files, not of the nodes
        nodes[0]["child"] = children(below)
        below = nodes
    index = {
        "version": "0.0.3",
        "totalLevels": len(levels),
        "lodSplats": [sum(map(count_of, scenes)) for scenes in levels],
        "splatType": kind,
        "root": {"splatFiles": files, "data": data, "child": children(below)},
    }
    return write_file(folder / name, json.dumps(index).encode())
