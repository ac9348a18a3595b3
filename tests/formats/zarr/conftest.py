import pytest

import sogstream
from tests.support.stores import LAYOUTS, mixed_parts
from tests.support.synthetic import write_streamed


@pytest.fixture(params=LAYOUTS)
def layout(request):
    """The options of each layout in turn."""
    return LAYOUTS[request.param]


@pytest.fixture(scope="package")
def mixed(tmp_path_factory):
    """300 splats in unlike parts, which end inside its chunks."""
    folder = tmp_path_factory.mktemp("mixed")
    remarks = {"extras": {"crs": "EPSG:4978", "origin": [1.5, None]}, "comments": ["día 1"]}
    return sogstream.open(write_streamed(folder, [mixed_parts()], **remarks), chunks=64)
