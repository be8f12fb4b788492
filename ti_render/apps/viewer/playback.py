"""Plays a scene's animation clips."""

from collections.abc import Callable

from ti_render.core import validation
from ti_render.scene.animation.clips import Animation, select_clips
from ti_render.scene.scene import Scene


class Playback:
    """Loops one clip at a time. The scene is not modified until `select_clip` is called.

    Attributes:
        clip: The current clip, if any.
        time: The position in `clip`, in seconds.
    """

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.clip: Animation | None = None
        self.time = 0.0
        self._restore_callbacks: list[Callable[[], None]] = []

    def select_clip(self, clip: int | str) -> None:
        """Start `clip`, given as an index into `scene.animations` or a name."""
        matches = select_clips(self.scene.animations, clip)
        self._restore_callbacks = self._restore_callbacks or [
            item.save_state() for item in self.scene.animators
        ]
        self.clip = next(item for item in self.scene.animations if item in matches)
        self.seek(0.0)

    def resume(self) -> None:
        """Continue from the scene's current pose, or else start its first clip."""
        poses = [
            animator.current_pose
            for animator in self.scene.animators
            if animator.current_pose is not None
        ]
        if clips := self.scene.animations:
            clip, time = poses[0] if poses else (clips[0], 0.0)
            self.select_clip(clips.index(clip))
            self.seek(time)

    def cycle_clip(self, step: int) -> None:
        if clips := self.scene.animations:
            index = clips.index(self.clip) + step if self.clip in clips else 0
            self.select_clip(index % len(clips))

    def seek(self, time: float) -> None:
        clips = self.scene.animations
        # Its model may have been removed from the scene.
        if self.clip is None or self.clip not in clips:
            self.clip = None
        else:
            self.time = min(
                max(validation.make_float_validator()(time, "time"), 0.0), self.clip.duration
            )
            self.scene.pose(self.time, clips.index(self.clip))

    def advance(self, seconds: float) -> None:
        if self.clip is not None and self.clip.duration > 0 and seconds:
            self.seek((self.time + seconds) % self.clip.duration)

    def stop(self) -> None:
        """Restore the pose that the scene had before playback."""
        for restore in self._restore_callbacks:
            restore()
        self.clip, self.time, self._restore_callbacks = None, 0.0, []

    @property
    def name(self) -> str:
        clips = self.scene.animations
        if self.clip is None or self.clip not in clips:
            return ""
        return self.clip.name or f"Clip {clips.index(self.clip)}"
