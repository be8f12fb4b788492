"""BOP and COCO files, against geometry, pycocotools and BOP's definitions."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.spatial.distance import pdist

import ti_render as tr
from tests.support.scenes import make_square
from ti_render.datasets import BopWriter, CocoWriter
from ti_render.datasets.bop_models import compute_diameter
from ti_render.datasets.segments import compress_counts, encode_segments

pytestmark = [pytest.mark.tracer, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

K = np.array([[100, 0, 19.5], [0, 100, 14.5], [0, 0, 1]])
CAMERA = tr.Camera.from_opencv(K, size=(40, 30))
OUTPUTS = "color", "depth", "objects"


def make_scene():
    """Squares that face the camera, and cover these columns and rows:

    1: -4 to 16 and 5 to 25. 2: 10 to 20 and 10 to 20, in front of it. 3: hidden behind that.
    """
    scene = tr.Scene()
    mesh = tr.Mesh(make_square(), tr.UnlitMaterial("#ff8000"))
    scene.add(mesh, position=(-0.28, 0, 2), scale=0.2, label=1)
    scene.add(mesh, position=(-0.05, 0, 1), scale=0.05, label=2)
    scene.add(mesh, position=(-0.15, 0, 3), scale=0.06, label=3)
    scene.add(mesh, position=(0, 0, 100), scale=50)
    return scene


def render_frame(scene=None, outputs=OUTPUTS):
    return tr.render(scene or make_scene(), CAMERA, outputs=outputs)


def write_bop(directory, frame=None, **options):
    with BopWriter(directory, **options) as writer:
        writer.add(frame or render_frame(), CAMERA)
    return directory / f"train/{writer.scene_id:06d}"


def read_json(path):
    return json.loads(path.read_text())


def read_image(path):
    with Image.open(path) as image:
        return np.asarray(image)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("seed", range(8))
def test_segments_equal_those_of_pycocotools(seed):
    rng = np.random.default_rng(seed)
    ids = rng.integers(-1, 3, rng.integers(1, 6, 2)).repeat(rng.integers(1, 90), 0).repeat(70, 1)
    segments = encode_segments(ids)
    assert set(segments) == set(ids[ids >= 0].tolist())
    for value, segment in segments.items():
        expected = coco_masks.encode(np.asfortranarray(ids == value, np.uint8))
        assert compress_counts(segment.counts) == expected["counts"].decode()
        assert segment.box == coco_masks.toBbox(expected).tolist()
        assert segment.area == coco_masks.area(expected)


@pytest.mark.parametrize("seed", range(4))
def test_diameter_equals_the_greatest_pairwise_distance(seed):
    points = np.random.default_rng(seed).normal(size=(1500, 3)) * (1, 1, seed / 3)
    points = points / np.linalg.norm(points, axis=1, keepdims=True) if seed % 2 else points + 50
    assert compute_diameter(points) == pytest.approx(pdist(points).max(), rel=1e-12)


def test_bop_statistics_count_the_silhouette_outside_the_image(tmp_path):
    directory = write_bop(tmp_path)
    truncated, front, hidden = read_json(directory / "scene_gt_info.json")["0"]
    assert truncated == {
        "bbox_obj": [-4, 5, 19, 19],
        "bbox_visib": [0, 5, 15, 19],
        "px_count_all": 400,
        "px_count_valid": 320,
        "px_count_visib": 260,
        "visib_fract": 0.65,
    }
    assert (front["bbox_obj"], front["visib_fract"]) == ([10, 10, 9, 9], 1)
    assert (hidden["bbox_obj"], hidden["px_count_all"], hidden["visib_fract"]) == ([-1] * 4, 16, 0)
    expected = np.zeros((30, 40), np.uint8)
    expected[5:25, :16] = 255
    assert_array_equal(read_image(directory / "mask/000000_000000.png"), expected)
    expected[10:20, 10:20] = 0
    assert_array_equal(read_image(directory / "mask_visib/000000_000000.png"), expected)
    depth = read_image(directory / "depth/000000.png")
    assert (depth.dtype, depth[15, [0, 15, 30]].tolist()) == (np.uint16, [2000, 1000, 0])
    assert read_image(directory / "rgb/000000.png")[15, 15].tolist() == [255, 128, 0]
    coco = COCO(directory / "scene_gt_coco.json")
    assert_array_equal(coco.annToMask(coco.anns[1]), expected // 255)
    assert (coco.anns[1]["bbox"], len(coco.anns)) == ([0, 5, 16, 20], 2)


def test_bop_poses_and_models_reproduce_the_masks(tmp_path, rng):
    model, scene = tr.Scene(), tr.Scene()
    model.add(tr.shapes.box((1, 2, 3)), position=(0.5, 0, 0))
    model.add(tr.shapes.cone(), position=(0, 1.5, 0))
    node = scene.add(model, label=5)
    poses = [
        tr.transform(rng.normal(0, 0.1, 3), rng.normal(size=4), (-0.1, 0.05, 0.1)) for _ in range(3)
    ]
    cameras = [tr.Camera.perspective(eye, fov=20) for eye in np.eye(3) + 0.3]
    views = tr.Renderer((40, 30)).render_views(scene, cameras, OUTPUTS, poses={node: poses})
    with BopWriter(tmp_path, "test", 7, depth_scale=0.1) as writer:
        writer.add(views, cameras)
    directory, stored = tmp_path / "test/000007", tr.load(tmp_path / "models/obj_000005.ply")
    info = read_json(tmp_path / "models/models_info.json")["5"]
    assert_allclose([info[f"size_{axis}"] for axis in "xyz"], (150, 150, 300), rtol=1e-6)
    for key, (pose,) in read_json(directory / "scene_gt.json").items():
        rotation = np.reshape(pose["cam_R_m2c"], (3, 3))
        assert np.linalg.det(rotation) == pytest.approx(1)
        intrinsics = np.reshape(read_json(directory / "scene_camera.json")[key]["cam_K"], (3, 3))
        intrinsics[:2, 2] += (40, 30)
        canvas = tr.Camera.from_opencv(intrinsics, np.column_stack([rotation, pose["cam_t_m2c"]]))
        depth = tr.render(stored, canvas, size=(120, 90), outputs="depth").depth
        (statistics,) = read_json(directory / "scene_gt_info.json")[key]
        assert statistics["px_count_all"] == pytest.approx(np.count_nonzero(depth), abs=1)
        actual = read_image(directory / f"depth/{int(key):06d}.png") / 10
        assert np.count_nonzero(np.abs(actual - depth[30:60, 40:80]) > 0.2) <= 1


def test_bop_adds_scenes_and_never_replaces_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_bop(tmp_path)
    before = read_files(tmp_path)
    assert write_bop(tmp_path).name == "000001"
    assert before.items() <= read_files(tmp_path).items()
    before = read_files(tmp_path)
    with pytest.raises(tr.Error, match="000001 already exists"):
        write_bop(tmp_path, scene_id=1)
    with pytest.raises(tr.Error, match=r"obj_000001\.ply is never replaced"):
        write_bop(tmp_path, millimeters_per_unit=10)
    assert read_files(tmp_path) == before


def test_bop_rejects_what_its_format_cannot_hold(tmp_path):
    scene, frame = make_scene(), render_frame()
    scene.nodes[1].label = 1
    distorted = tr.Camera.from_opencv(K, size=(40, 30), distortion=[0.1])
    with BopWriter(tmp_path) as writer:
        for arguments, message in [
            ((render_frame(outputs="color"), CAMERA), "no depth or objects"),
            ((frame, distorted), "pinholes"),
            ((frame, [CAMERA] * 2), "2 cameras, for 1 views"),
            ((pickle.loads(pickle.dumps(frame)), CAMERA), "pickled"),
            ((render_frame(scene), CAMERA), "differs in shape or scale"),
        ]:
            with pytest.raises(tr.Error, match=message):
                writer.add(*arguments)
        writer.add(frame, CAMERA)
    assert list(read_json(tmp_path / "train/000000/scene_gt.json")) == ["0"]
    with pytest.raises(tr.Error, match="16 bits"):
        write_bop(tmp_path / "other", depth_scale=0.01)
    with pytest.raises(tr.Error, match="split must be a name"):
        BopWriter(tmp_path, "../train")


@pytest.mark.parametrize("outputs", [OUTPUTS, ("color", "instance", "label")])
def test_coco_dataset_evaluates_against_its_own_masks(tmp_path, outputs):
    categories = {1: 'a "tile" \N{SNOWMAN}', 2: "front", 3: "hidden"}
    with CocoWriter(tmp_path, categories, image_format="jpg") as writer:
        writer.add(render_frame(outputs=outputs), CAMERA)
        writer.add(render_frame(tr.Scene(), outputs))
    coco = COCO(tmp_path / "annotations.json")
    assert {key: entry["name"] for key, entry in coco.cats.items()} == categories
    assert read_image(tmp_path / "images" / coco.imgs[1]["file_name"]).shape == (30, 40, 3)
    assert_allclose(coco.imgs[0]["camera"]["K"], K, atol=1e-9)
    summary = [(each["category_id"], each["bbox"], each["area"]) for each in coco.anns.values()]
    assert summary == [(1, [0, 5, 16, 20], 260), (2, [10, 10, 10, 10], 100)]
    labels = render_frame(outputs="label").label
    masks = {key: coco_masks.encode(np.asfortranarray(labels == key, np.uint8)) for key in (1, 2)}
    results = [
        {"image_id": 0, "category_id": key, "score": 1, "segmentation": mask}
        for key, mask in masks.items()
    ]
    evaluation = COCOeval(coco, coco.loadRes(results), "segm")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)
    with pytest.raises(tr.Error, match=r"annotations\.json already exists"):
        CocoWriter(tmp_path)


@pytest.mark.parametrize("writer_type", [BopWriter, CocoWriter])
def test_unfinished_dataset_leaves_no_files(writer_type, tmp_path, monkeypatch):
    frame = render_frame()
    with pytest.raises(KeyboardInterrupt), writer_type(tmp_path) as writer:
        writer.add(frame, CAMERA)
        assert [path.name[0] for path in tmp_path.iterdir()] == ["."]
        raise KeyboardInterrupt
    with pytest.raises(tr.Error, match="is closed"):
        writer.add(frame, CAMERA)

    def fail_to_save(*arguments, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Image.Image, "save", fail_to_save)
    with pytest.raises(tr.Error, match="No space left"), writer_type(tmp_path) as writer:
        writer.add(frame, CAMERA)
    assert list(tmp_path.iterdir()) == []


def test_conflict_at_close_keeps_both_datasets(tmp_path):
    with pytest.raises(tr.Error, match="new files remain in"), CocoWriter(tmp_path) as writer:
        writer.add(render_frame())
        (tmp_path / "annotations.json").write_text("mine")
    assert (tmp_path / "annotations.json").read_text() == "mine"
    assert len(list(tmp_path.glob(".*/images/000000.png"))) == 1


def test_dataset_without_labels_warns(tmp_path):
    with pytest.warns(UserWarning, match="label above 0"), CocoWriter(tmp_path) as writer:
        writer.add(render_frame(tr.Scene()))


@pytest.mark.parametrize("writer_type", [BopWriter, CocoWriter])
def test_views_with_an_attached_camera_are_rejected(writer_type, tmp_path):
    scene = make_scene()
    node = scene.add()
    camera, poses = tr.AttachedCamera(CAMERA, node), [np.eye(4), tr.transform((0.1, 0, 0))]
    views = tr.Renderer((40, 30)).render_views(scene, camera, OUTPUTS, poses={node: poses})
    with writer_type(tmp_path) as writer:
        for cameras in camera, tr.CameraBatch([CAMERA] * 2).attach_to_node(node):
            with pytest.raises(tr.Error, match="attached to a node"):
                writer.add(views, cameras)
        with pytest.raises(tr.Error, match="attached to a node"):
            writer.add(views.view(1), camera)
        writer.add(tr.render(scene, camera, outputs=OUTPUTS), camera)
    assert writer.image_count == 1
