from tests.scene.fixtures import *  # noqa: F403
