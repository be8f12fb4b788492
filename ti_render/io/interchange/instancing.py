"""Expands a graph of instances into world transforms, within a memory budget."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ti_render.core import memory
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.gltf.document import BASE_BUDGET_BYTES, MAX_EXPANSION_RATIO
from ti_render.io.gltf.hierarchy import MAX_DEPTH
from ti_render.io.text import replace_surrogates
from ti_render.scene.drawables import Drawable
from ti_render.scene.scene import Scene

NODE_BYTES = 2048  # approximate memory of a scene node


class ExpansionBudget:
    """Bounds the memory that a file of `file_size` bytes may expand to."""

    def __init__(self, file_size: int) -> None:
        self._remaining_bytes = BASE_BUDGET_BYTES + MAX_EXPANSION_RATIO * file_size

    def reserve(self, byte_count: int, description: str) -> None:
        """Charge `byte_count` to the budget, before it is allocated."""
        self._remaining_bytes -= byte_count
        if self._remaining_bytes < 0:
            raise Error(
                f"{description} needs {byte_count:,} more bytes, "
                "which makes the scene far too large for its file"
            )
        memory.check_available(byte_count, description)


def walk_instances[T](
    root: T, list_children: Callable[[T], Iterable[tuple[T, Array]]], budget: ExpansionBudget
) -> Iterator[tuple[T, Array]]:
    """Yield (item, `world_from_item`) in preorder, once for each path from `root` to the item.

    `list_children` gives an item's (child, `item_from_child`) pairs.
    """
    stack = [(iter(list_children(root)), np.eye(4))]
    yield root, np.eye(4)
    while stack:
        children, world_from_parent = stack[-1]
        if (entry := next(children, None)) is None:
            stack.pop()
            continue
        if len(stack) > MAX_DEPTH:
            raise Error(f"an instance contains itself, or is nested over {MAX_DEPTH:,} deep")
        budget.reserve(NODE_BYTES, "an instance")
        with np.errstate(over="ignore", invalid="ignore"):  # `Scene.add` rejects the result
            world_from_child = world_from_parent @ entry[1]
        yield entry[0], world_from_child
        stack.append((iter(list_children(entry[0])), world_from_child))


def build_scene(
    instances: Iterable[tuple[str, list[Drawable], Array]], budget: ExpansionBudget
) -> Scene:
    """Return a scene with a node for each drawable of the (name, drawables, matrix) `instances`."""
    scene, checked_instances = Scene(), []
    for instance in instances:  # check the whole budget first, so that an error comes quickly
        budget.reserve(NODE_BYTES * max(len(instance[1]) - 1, 0), "an instance")
        checked_instances.append(instance)
    for name, drawables, matrix in checked_instances:
        for drawable in drawables:
            scene.add(drawable, matrix=matrix, name=replace_surrogates(name))
    return scene
