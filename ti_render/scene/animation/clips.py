"""Animation clips and their playback state."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.revisions import Editable

if TYPE_CHECKING:
    from ti_render.scene.node import Node

_validate_time = validation.make_float_validator()


class Channel(NamedTuple):
    """An animated attribute of a node, shape, material, light or camera."""

    target: "Node | Editable"
    attribute: str


class Curve(Protocol):
    """The values of a channel over time, such as `Keyframes`."""

    def evaluate(self, time: float) -> Any: ...


class Animation:
    """One clip, for `Scene.pose`.

    Attributes:
        name: Empty if the file gives none.
        duration: The time of its last keyframe, in seconds.
    """

    def __init__(self, name: str, duration: float, tracks: dict[Channel, Curve]) -> None:
        self.name, self.duration, self.tracks = name, duration, tracks

    def __repr__(self) -> str:
        return f"Animation({self.name!r}, {self.duration:g} s)"


class Animator:
    """One model's clips, and the rest values of the channels that the current pose overwrites.

    `root` is the node that the model was added under, or None if the model is the scene itself.
    `current_pose` is the last applied (clip, time).
    """

    def __init__(self, animations: Iterable[Animation], root: "Node | None" = None) -> None:
        self.animations, self.root = tuple(animations), root
        self.current_pose: tuple[Animation, float] | None = None
        self._rest_values: dict[Channel, Any] = {}

    def pose(self, animation: Animation, time: float) -> None:
        """Apply `animation` at `time`, and reset all other channels to their rest values."""
        for channel in [posed for posed in self._rest_values if posed not in animation.tracks]:
            setattr(*channel, self._rest_values.pop(channel))
        for channel, keyframes in animation.tracks.items():
            if channel not in self._rest_values:
                self._rest_values[channel] = getattr(*channel)
            setattr(*channel, keyframes.evaluate(time))
        self.current_pose = animation, time

    def save_state(self) -> Callable[[], None]:
        """Return a function that restores the current pose."""
        values = {channel: getattr(*channel) for clip in self.animations for channel in clip.tracks}
        rest_values, current_pose = dict(self._rest_values), self.current_pose

        def restore() -> None:
            for channel in rest_values.keys() | self._rest_values.keys():
                setattr(channel.target, channel.attribute, values[channel])
            self._rest_values, self.current_pose = dict(rest_values), current_pose

        return restore

    def get_targets(self) -> set["Node | Editable"]:
        return {channel.target for clip in self.animations for channel in clip.tracks}

    def copy(self, copies: Mapping[Any, Any], owner: "Node") -> "Animator":
        """Return an animator for the targets in `copies` (original to copy), under `owner`."""

        def retarget(values: dict[Channel, Any]) -> dict[Channel, Any]:
            return {
                Channel(copies[target], attribute): value
                for (target, attribute), value in values.items()
                if target in copies
            }

        clips = [Animation(c.name, c.duration, retarget(c.tracks)) for c in self.animations]
        animator = Animator(clips, copies.get(self.root, owner))
        animator._rest_values = retarget(self._rest_values)
        return animator


def collect_clips(animators: Iterable[Animator]) -> tuple[Animation, ...]:
    return tuple(clip for animator in animators for clip in animator.animations)


def apply_clip(animators: Sequence[Animator], time: float, clip: int | str) -> None:
    """Apply the clip at index `clip` among all animators' clips, or every clip named `clip`."""
    time, selected = _validate_time(time, "time"), select_clips(collect_clips(animators), clip)
    for animator in animators:
        if animation := next(
            (candidate for candidate in animator.animations if candidate in selected), None
        ):
            animator.pose(animation, time)


def select_clips(clips: Sequence[Animation], clip: int | str) -> set[Animation]:
    """Return the clips that the index or name `clip` selects, or raise if there are none."""
    if isinstance(clip, str) and (
        named := {candidate for candidate in clips if candidate.name == clip}
    ):
        return named
    if isinstance(clip, Integral) and -len(clips) <= int(clip) < len(clips):
        return {clips[int(clip)]}
    if not clips:
        raise Error("there are no animations to pose")
    clips_text = ", ".join(f"{index} {candidate.name!r}" for index, candidate in enumerate(clips))
    raise Error(f"there is no clip {validation.describe_value(clip)}: the clips are {clips_text}")
