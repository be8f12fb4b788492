"""Lets one meter reading serve every pose of a model whose clips edit its lights or visibility."""

import copy
from typing import Any

import numpy as np

from ti_render.lighting.world_lights import WorldLight, transform_light_to_world
from ti_render.scene.animation.clips import Channel
from ti_render.scene.lights import Light
from ti_render.scene.node import Node
from ti_render.scene.scene import Scene

_TIME_SAMPLE_COUNT = 65  # per clip


def get_animated_targets(scene: Scene) -> set[Any]:
    """Return the objects that clips edit. A node counts only if its visibility is animated."""
    return {
        target
        for clip in scene.animations
        for target, attribute in clip.tracks
        if attribute == "visible" or not isinstance(target, Node)
    }


def collect_showable_nodes(scene: Scene, animated_targets: set[Any]) -> list[Node]:
    """Return the nodes that are visible, or that a clip may make visible."""
    nodes, stack = [], [node for node in scene.nodes if node.parent is None]
    while stack:
        node = stack.pop()
        if node.visible or node in animated_targets:
            nodes.append(node)
            stack += node.children
    return nodes


def get_peak_lights(scene: Scene, animated_targets: set[Any]) -> list[WorldLight]:
    """Return every light that a clip may show, with its greatest intensity and colour."""
    return [
        transform_light_to_world(_get_peak_light(scene, node.thing), node.world_matrix)
        for node in collect_showable_nodes(scene, animated_targets)
        if isinstance(node.thing, Light)
    ]


def _get_peak_light(scene: Scene, light: Light) -> Light:
    peak = copy.copy(light)
    for clip in scene.animations:
        for attribute in ("intensity", "color"):
            if (curve := clip.tracks.get(Channel(light, attribute))) is not None:
                times = np.linspace(0, clip.duration, _TIME_SAMPLE_COUNT).tolist()
                values = [getattr(peak, attribute), *map(curve.evaluate, times)]
                setattr(peak, attribute, np.max(values, axis=0))
    return peak
