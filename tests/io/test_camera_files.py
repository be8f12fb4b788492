"""COLMAP models and `transforms.json`, against OpenCV's projections."""

import json
import struct

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy.spatial.transform import Rotation

import ti_render as tr

ROTATION, TRANSLATION = Rotation.from_rotvec((0.2, -0.4, 0.1)), np.array([0.3, -0.2, 4])
POSE = (*ROTATION.as_quat(scalar_first=True).tolist(), *TRANSLATION.tolist())
POINTS = np.random.default_rng(0).uniform(-1, 1, (20, 3))
# By name: COLMAP's ID and parameters, and the same camera's (fx, fy) and distortion in OpenCV.
MODELS = {
    "SIMPLE_PINHOLE": (0, (50, 33, 23), (50, 50), ()),
    "PINHOLE": (1, (50, 55, 33, 23), (50, 55), ()),
    "SIMPLE_RADIAL": (2, (50, 33, 23, 0.1), (50, 50), (0.1, 0, 0, 0)),
    "RADIAL": (3, (50, 33, 23, 0.1, 0.2), (50, 50), (0.1, 0.2, 0, 0)),
    "OPENCV": (4, (50, 55, 33, 23, 0.1, 0.2, 0.01, 0.02), (50, 55), (0.1, 0.2, 0.01, 0.02)),
    "OPENCV_FISHEYE": (5, (50, 55, 33, 23, 0.1, 0.2, 0.3, 0.4), (50, 55), (0.1, 0.2, 0.3, 0.4)),
    "FULL_OPENCV": (6, (50, 55, 33, 23, *np.arange(8) / 99), (50, 55), np.arange(8) / 99),
    "RADIAL_FISHEYE": (9, (50, 33, 23, 0.1, 0.2), (50, 50), (0.1, 0.2, 0, 0)),
}


def check_projection(camera, model):
    *_, (fx, fy), distortion = MODELS[model]
    K = np.array([[fx, 0, 32.5], [0, fy, 22.5], [0, 0, 1]])
    project = cv2.fisheye.projectPoints if "FISHEYE" in model else cv2.projectPoints
    expected = project(POINTS[None], ROTATION.as_rotvec(), TRANSLATION, K, np.float64(distortion))
    assert camera.size == (64, 48)
    assert_allclose(camera.project(POINTS), expected[0].reshape(-1, 2), atol=1e-7)


def write_colmap(directory, suffix, model="PINHOLE"):
    """Image `b c.jpg` has five 2D points, and `a.jpg` has none."""
    model_id, parameters, *_ = MODELS[model]
    if suffix == "txt":
        pose = " ".join(map(str, POSE))
        cameras = f"# Cameras\n3 {model} 64 48 {' '.join(map(str, parameters))}\n".encode()
        images = f"# Images\n1 {pose} 3 b c.jpg\n{'1.5 2 -1 ' * 5}\n2 {pose} 3 a.jpg\n\n".encode()
    else:
        cameras = struct.pack(f"<QIIQQ{len(parameters)}d", 1, 3, model_id, 64, 48, *parameters)
        images = struct.pack("<QI7dI8sQ120x", 2, 1, *POSE, 3, b"b c.jpg", 5)
        images += struct.pack("<I7dI6sQ", 2, *POSE, 3, b"a.jpg", 0)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / f"cameras.{suffix}").write_bytes(cameras)
    (directory / f"images.{suffix}").write_bytes(images)
    return directory / f"images.{suffix}"


def write_transforms(directory, frame=None, **shared):
    world_from_view = np.linalg.inv(tr.transform(TRANSLATION, ROTATION)) @ np.diag([1, -1, -1, 1])
    frames = [{"file_path": "./r_0", "transform_matrix": world_from_view.tolist(), **(frame or {})}]
    (directory / "transforms.json").write_text(json.dumps({**shared, "frames": frames}))
    return directory / "transforms.json"


@pytest.mark.parametrize("suffix", ["txt", "bin"])
@pytest.mark.parametrize("model", MODELS)
def test_colmap_models_project_like_opencv(tmp_path, model, suffix):
    path = write_colmap(tmp_path / "sparse/0", suffix, model)
    for source in (tmp_path, path.parent, str(path)):
        cameras = tr.load_cameras(source)
        assert list(cameras) == ["a.jpg", "b c.jpg"]
        check_projection(cameras["b c.jpg"], model)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("1.5 2 -1 ", ""),
        lambda text: text.replace("1.5 2 -1 " * 5 + "\n", "").rstrip(),
        lambda text: text.replace("-1 \n", "-1\n\n"),
    ],
)
def test_colmap_text_variants(tmp_path, edit):
    path = write_colmap(tmp_path, "txt")
    path.write_bytes(edit(path.read_text()).encode())
    assert list(tr.load_cameras(path)) == ["a.jpg", "b c.jpg"]


def test_every_truncation_of_a_binary_model_is_an_error(tmp_path):
    write_colmap(tmp_path, "bin")
    for path in sorted(tmp_path.iterdir()):
        data = path.read_bytes()
        for length in range(0, len(data), 3):
            path.write_bytes(data[:length])
            with pytest.raises(tr.Error, match=rf"{path.name}: the file is (truncated|empty)"):
                tr.load_cameras(tmp_path)
        path.write_bytes(data)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3 FOV 64 48 50 50 32 24 0.9", "line 1: the FOV model's term omega=0.9 is not supported"),
        ("3 PINHOLE 64 48 50 32 24", "4 parameters, not 3"),
        ("3 PINHOLE 64 48 50,5 50 32 24", "line 1: expected CAMERA_ID"),
        ("4 PINHOLE 64 48 50 50 32 24", "camera 3, which is not defined"),
    ],
)
def test_invalid_colmap_cameras_name_the_cause(tmp_path, line, message):
    write_colmap(tmp_path, "txt").with_name("cameras.txt").write_text(line)
    with pytest.raises(tr.Error, match=message):
        tr.load_cameras(tmp_path)


@pytest.mark.parametrize(
    ("model", "values"),
    [
        ("OPENCV", {"k1": 0.1, "k2": 0.2, "p1": 0.01, "p2": 0.02, "k4": 0}),
        ("OPENCV", {"distortion_params": [0.1, 0.2, 0, 0, 0.01, 0.02]}),
        ("RADIAL_FISHEYE", {"k1": 0.1, "k2": 0.2, "fl_y": 50, "is_fisheye": True}),
        ("RADIAL_FISHEYE", {"k1": 0.1, "k2": 0.2, "fl_y": 50, "camera_model": "OPENCV_FISHEYE"}),
    ],
)
def test_transforms_with_float_sizes_and_per_frame_values(tmp_path, model, values):
    write_transforms(tmp_path, values, w=64.0, h=48.0, fl_x=50, fl_y=55, cx=33, cy=23)
    check_projection(tr.load_cameras(tmp_path)["./r_0"], model)


def test_transforms_without_a_size_take_it_from_an_image(tmp_path):
    path = write_transforms(tmp_path, camera_angle_x=np.pi / 2)
    with pytest.raises(tr.Error, match=r"frames\[0\].*pass size="):
        tr.load_cameras(path)
    assert tr.load_cameras(path, (20, 10))["./r_0"].size == (20, 10)
    Image.new("RGB", (8, 6)).save(tmp_path / "r_0.png")
    K = tr.load_cameras(path)["./r_0"].intrinsics()
    assert_allclose(K, [[4, 0, 3.5], [0, 4, 2.5], [0, 0, 1]])


def test_equirectangular_transforms(tmp_path):
    write_transforms(tmp_path, w=64, h=32, camera_model="EQUIRECTANGULAR")
    points = ROTATION.inv().apply([(0, 0, 1), (1, 1, 0)] - TRANSLATION)
    assert_allclose(
        tr.load_cameras(tmp_path)["./r_0"].project(points), [(31.5, 15.5), (47.5, 23.5)]
    )


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ({"w": 64.5}, "whole pixels"),
        ({"fl_x": "wide"}, "fl_x must hold numbers"),
        ({"fl_x": None}, "no focal length"),
        ({"k4": 0.1}, "k4=0.1 is ambiguous"),
        ({"transform_matrix": np.zeros((3, 4)).tolist()}, "singular"),
        ({"file_path": None}, "no file_path"),
    ],
)
def test_invalid_transforms_name_the_cause(tmp_path, frame, message):
    with pytest.raises(tr.Error, match=rf"transforms\.json: frames\[0\]: .*{message}"):
        tr.load_cameras(write_transforms(tmp_path, frame, w=64, h=48, fl_x=50))


def test_directory_without_cameras_names_the_alternatives(tmp_path):
    write_transforms(tmp_path).rename(tmp_path / "transforms_train.json")
    with pytest.raises(tr.Error, match=r"pass one of transforms_train\.json"):
        tr.load_cameras(tmp_path)
