"""Drives a real viewer with xdotool, and checks its pixels. Run by `test_viewer`."""

import os
import subprocess
import time

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ImageGrab

import ti_render as tr
from tests.support.scenes import make_unlit_mesh
from ti_render.apps.viewer.picking import OUTLINE_COLOR

WIDTH, HEIGHT, TITLE = 300, 180, "viewer under test"
IS_GGUI = os.environ["TI_RENDER_WINDOW"] == "ggui"


def run_xdotool(*arguments):
    command = ["xdotool", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=60).stdout


def capture_window():
    """Return the window's pixels and its top-left corner. The rest of the screen is black."""
    screen = ImageGrab.grab(xdisplay=os.environ["DISPLAY"])
    box = screen.getbbox() or (0, 0, 1, 1)
    return np.asarray(screen.crop(box)), box[:2]


class InputDriver:
    def __init__(self, viewer):
        self.viewer, self.ticks = viewer, iter(viewer)

    def wait_until(self, predicate, description):
        deadline = time.monotonic() + 120
        while not predicate():
            assert time.monotonic() < deadline, f"timed out waiting for {description}"
            next(self.ticks, None)

    def is_frame_displayed(self):
        return np.array_equal(capture_window()[0], self.viewer.frame.color[..., :3])

    def send_input(self, *arguments):
        """Run xdotool, then step the viewer: GGUI reports only the cursor's current position."""
        run_xdotool(*arguments)
        for _ in range(3):
            next(self.ticks)

    def move_cursor(self, x, y):
        self.send_input("mousemove", *np.add(capture_window()[1], (x, y)))

    def drag(self, button, dx, dy, start=(150, 90)):
        self.move_cursor(*start)
        self.send_input("mousedown", button)
        self.move_cursor(start[0] + dx, start[1] + dy)
        self.send_input("mouseup", button)


def check_camera_controls(driver):
    camera = driver.viewer.camera
    driver.drag(1, 30, 0)  # the model follows the mouse, so the eye moves the opposite way
    driver.wait_until(lambda: camera.eye[0] < -1, "an orbit to the left")
    assert_allclose([np.linalg.norm(camera.eye), camera.eye[1]], (5, 0), atol=1e-6)
    driver.drag(1, 0, 30)
    driver.wait_until(lambda: camera.eye[1] > 1, "an orbit upwards")
    driver.drag(2, 0, -10) if IS_GGUI else driver.send_input("click", 4)
    driver.wait_until(lambda: np.linalg.norm(camera.eye) < 4.9, "a zoom in")
    driver.drag(3, 30, -12)
    driver.wait_until(lambda: camera.target.any(), "a pan")
    assert_allclose(camera.project((0, 0, 0), (WIDTH, HEIGHT)), (179.5, 77.5), atol=0.1)
    height = camera.eye[1]
    driver.send_input("key", "e")
    driver.wait_until(lambda: camera.eye[1] > height, "a flight upwards")
    driver.send_input("key", "f")
    driver.wait_until(lambda: driver.viewer.camera is not camera, "the model framed")
    driver.wait_until(driver.is_frame_displayed, "the moved camera")


def check_settings(driver):
    viewer = driver.viewer
    for key, exposure in [("u", 0.5), ("shift+u", 0.0), ("shift+u", -0.5), ("BackSpace", 0.0)]:
        driver.send_input("key", key)
        driver.wait_until(lambda exposure=exposure: viewer.renderer.exposure == exposure, key)
        driver.wait_until(driver.is_frame_displayed, "the exposure")
    driver.send_input("key", "v")
    driver.wait_until(lambda: "depth" in viewer.frame.outputs, "depth")
    driver.send_input("key", "shift+v")
    driver.wait_until(driver.is_frame_displayed, "colour")


def check_overlay(driver, node):
    viewer, received = driver.viewer, []
    driver.send_input("key", "Return")
    driver.wait_until(lambda: viewer.overlay, "the overlay")
    driver.move_cursor(150, 80)
    driver.send_input("click", 1)
    driver.wait_until(
        lambda: (capture_window()[0] == OUTLINE_COLOR[:3]).all(axis=2).any(), "an outline"
    )
    assert viewer.picked.node is node
    assert_allclose(
        viewer.camera.project(viewer.picked.point, (WIDTH, HEIGHT)), (150, 80), atol=0.1
    )

    slider = viewer.slider("Size", 1, 3)
    viewer.on_key("r", lambda: received.append("r"))
    driver.wait_until(lambda: capture_window()[0][40, 18].max() < 40, "the slider's panel")
    driver.drag(1, 250, 0, start=(34, 54))
    driver.send_input("key", "r")
    driver.wait_until(lambda: slider.value == 3 and received == ["r"], "the hooks")
    driver.send_input("key", "Return")
    driver.wait_until(driver.is_frame_displayed, "the overlay gone")


def main():
    scene, camera = tr.Scene(background="#204060"), tr.Camera.perspective((0, 0, 5))
    node = scene.add(make_unlit_mesh(tr.shapes.box(), "#e08010"), position=(-1, 0.7, 0))
    options = {"size": (WIDTH, HEIGHT), "title": TITLE, "overlay": False, "frame_rate": None}
    with tr.Viewer(scene, camera, **options) as viewer:
        driver = InputDriver(viewer)
        assert next(driver.ticks).index == 0
        window = run_xdotool("search", "--sync", "--name", TITLE).split()[0]
        driver.wait_until(driver.is_frame_displayed, "the first frame")
        node.position = (0, 0, 0)
        next(driver.ticks)
        assert_array_equal(viewer.frame.color[90, 150], (224, 128, 16, 255))
        driver.wait_until(driver.is_frame_displayed, "the edit")

        check_camera_controls(driver)
        assert_array_equal(camera.eye, (0, 0, 5))
        check_settings(driver)
        check_overlay(driver, node)
        if IS_GGUI:
            driver.send_input("windowsize", window, 400, 260)
            driver.wait_until(
                lambda: viewer.frame.size == (400, 260) and driver.is_frame_displayed(), "a resize"
            )
            viewer.camera = tr.framing_camera(scene, (400, 260))
            driver.move_cursor(210, 140)
            driver.send_input("click", 1)
            position = viewer.camera.project(viewer.picked.point, (400, 260))
            assert_allclose(position, (210, 140), atol=0.1)

        run_xdotool("key", "Escape")
        driver.wait_until(lambda: next(driver.ticks, None) is None, "the window close")
    print("closed")


if __name__ == "__main__":
    main()
