"""A Plan is a block before its images are loaded. A task turns its plans into blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sogstream.io.background import check_cancelled
from sogstream.scene.blocks import Block
from sogstream.scene.images import Image, Key
from sogstream.scene.loading import Downloads, load
from sogstream.scene.rows import Selection, unpacked
from sogstream.sog.decoders import Decoder
from sogstream.sog.tables import Array


class Plan(NamedTuple):
    start: int
    rows: Selection
    decoders: dict[str, Decoder]
    needs: dict[str, list[Key]]  # the images of each field

    @property
    def keys(self) -> dict[Key, None]:
        return dict.fromkeys(key for keys in self.needs.values() for key in keys)


def field_groups(plans: list[Plan]) -> list[tuple[str, ...]]:
    """The smallest groups of the fields such that no image serves two groups."""
    groups: list[tuple[tuple[str, ...], set[Key]]] = []
    for name in plans[0].decoders:
        names: tuple[str, ...] = (name,)
        images = {key for plan in plans for key in plan.needs[name]}
        for group in [group for group in groups if group[1] & images]:
            groups.remove(group)
            names, images = group[0] + names, group[1] | images
        groups.append((names, images))
    return [names for names, _ in groups]


def run_blocks(
    function: Callable[..., Any],
    plans: list[Plan],
    own: dict[Key, Image],
    inputs: list[Key],
    downloads: Downloads | None,
    *results: Any,
) -> Any:
    """It loads its `own` images. The first `results` are the shared ones, which `inputs` names."""

    def blocks(images: dict[Key, Array]) -> Iterator[Block]:
        last_use = {key: plan.start for plan in plans for key in plan.keys}
        ahead = downloads or Downloads(own.values())
        for plan in plans:
            check_cancelled()
            images.update({key: load(own[key], ahead) for key in plan.keys if key not in images})
            yield Block(plan.start, unpacked(plan.rows), plan.decoders, images)
            images = {key: one for key, one in images.items() if last_use[key] > plan.start}

    return function(blocks(dict(zip(inputs, results, strict=False))), *results[len(inputs) :])
