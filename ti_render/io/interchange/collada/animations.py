"""Converts `<animation>` elements to clips that drive node transforms and morph weights."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from ti_render.core.errors import Error
from ti_render.io.interchange.collada.curves import (
    AnimatedValues,
    ComponentCurve,
    TransformCurve,
    read_sampler,
)
from ti_render.io.interchange.collada.document import Document, Element, parse_numbers
from ti_render.io.interchange.collada.hierarchy import Hierarchy, get_name
from ti_render.io.interchange.collada.transforms import VALUE_COUNTS
from ti_render.io.text import replace_surrogates
from ti_render.scene.animation.clips import Animation, Channel, Curve
from ti_render.scene.geometry import Geometry

# An address, then a member such as ".X", or indices such as "(3)(0)": a column, then a row.
_TARGET = re.compile(r"(.*?)(?:\.(X|Y|Z|ANGLE)|\(([0-9]{1,9})\)(?:\(([0-3])\))?)?", re.DOTALL)
_MEMBERS = {"X": 0, "Y": 1, "Z": 2, "ANGLE": 3}
_TRACK_BYTES = 512


class _FileChannel(NamedTuple):
    """`target` is a transform element, or the `<float_array>` of a morph's weights."""

    target: Element
    curves: list[ComponentCurve]


class AnimationReader:
    """Reads the file's channels. One that is invalid or has another target gives a warning."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._channels: dict[Element, _FileChannel] = {}
        skipped = []
        for element in document.root.iterfind("library_animations//channel"):
            try:
                self._channels[element] = self._read_channel(element)
            except Error as cause:
                skipped.append(f"'{element.get('target', '')[:80]}': {cause}")
        if skipped:
            document.files.add_warning(
                f"{len(skipped):,} animation channels are skipped, among them {skipped[0]}"
            )
        self.targets = {channel.target for channel in self._channels.values()}

    def build_clips(
        self, hierarchy: Hierarchy, morphs: Iterable[tuple[Element, Geometry]]
    ) -> list[Animation]:
        """`morphs` pairs each geometry that has animated weights with their `<float_array>`."""
        targets: dict[Element, list[Channel]] = {}
        for visit, node in hierarchy.groups.items():
            targets.setdefault(visit.element, []).append(Channel(node, "matrix"))
        for weights, geometry in morphs:
            targets.setdefault(weights, []).append(Channel(geometry, "morph_weights"))
        clips = [
            self._read_clip(clip, targets)
            for clip in self._document.root.iterfind("library_animation_clips/animation_clip")
        ]
        return clips or [self._build_clip("", self._channels, 0.0, math.inf, targets)]

    def _read_channel(self, element: Element) -> _FileChannel:
        match = _TARGET.fullmatch(element.get("target", "").strip())
        assert match is not None
        address, member, column, row = match.groups()
        start = _MEMBERS[member] if member else int(column or 0) + 4 * int(row or 0)
        sampler = self._document.find_element(element.get("source"), "sampler")
        if (target := self._find_target(address)) is None:
            raise Error("only node transforms and morph weights are animated")
        if sampler is None:
            raise Error("its sampler is undefined")
        curves = [
            curve._replace(start=start + curve.start)
            for curve in read_sampler(self._document, sampler)
        ]
        value_count = len(target.text.split())
        if curves[-1].start + curves[-1].keyframes.values.shape[1] > value_count:
            raise Error(f"its values do not fit the {value_count} of <{target.tag}>")
        return _FileChannel(target, curves)

    def _find_target(self, address: str) -> Element | None:
        """An address is an ID, and then the SID of each element within the previous one."""
        identifier, *sids = address.split("/")
        element = self._document.find_element(identifier, "node", "source", "float_array")
        for sid in sids:
            if element is not None:
                children = element.xpath("*[@sid=$sid]", sid=sid)
                element = next(iter(children or element.xpath(".//*[@sid=$sid]", sid=sid)), None)
        if element is not None and element.tag == "source":
            element = element.find("float_array")
        if element is None or element.tag == "float_array":
            is_weights = element is not None and element.getparent().getparent().tag == "morph"
            return element if is_weights else None
        return element if element.tag in VALUE_COUNTS else None

    def _read_clip(self, clip: Element, targets: dict[Element, list[Channel]]) -> Animation:
        animations = (
            self._document.resolve_reference(instance, "url", "animation")
            for instance in clip.iterchildren("instance_animation")
        )
        elements = [
            channel
            for animation in dict.fromkeys(animations)
            if animation is not None
            for channel in animation.iter("channel")
        ]
        start, end = _parse_time(clip.get("start"), 0.0), _parse_time(clip.get("end"), math.inf)
        name = replace_surrogates(get_name(clip))
        return self._build_clip(name, elements, start, end if end > start else math.inf, targets)

    def _build_clip(
        self,
        name: str,
        elements: Iterable[Element],
        start: float,
        end: float,
        targets: dict[Element, list[Channel]],
    ) -> Animation:
        curves: dict[Element, list[ComponentCurve]] = {}
        for channel in filter(None, map(self._channels.get, elements)):
            self._document.budget.reserve(_TRACK_BYTES, "an animation clip")
            curves.setdefault(channel.target, []).extend(channel.curves)

        def bind_values(element: Element) -> AnimatedValues:
            self._document.budget.reserve(_TRACK_BYTES + 4 * len(element.text), "an animation clip")
            return AnimatedValues(
                parse_numbers(element), tuple(curves.get(element, ())), start, end
            )

        tracks: dict[Channel, Curve] = {}
        owners = (each if each.tag == "float_array" else each.getparent() for each in curves)
        for owner in filter(targets.__contains__, dict.fromkeys(owners)):
            curve: Curve
            if owner.tag == "float_array":
                curve = bind_values(owner)
            else:
                children = owner.iterchildren(*VALUE_COUNTS)
                curve = TransformCurve(tuple((each.tag, bind_values(each)) for each in children))
            self._document.budget.reserve(_TRACK_BYTES * len(targets[owner]), "an animation clip")
            tracks |= dict.fromkeys(targets[owner], curve)
        if end == math.inf:
            times = (curve.keyframes.times[-1] for each in curves.values() for curve in each)
            return Animation(name, max(float(max(times, default=0)) - start, 0.0), tracks)
        return Animation(name, end - start, tracks)


def _parse_time(text: str | None, default: float) -> float:
    try:
        seconds = float((text or "").replace(",", "."))
    except ValueError:
        return default
    return seconds if math.isfinite(seconds) else default
