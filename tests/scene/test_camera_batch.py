"""`CameraBatch` holds the same cameras as `Camera`'s constructors, and rejects the same input."""

import pickle

import numpy as np
import pytest

import ti_render as tr

K = np.array([[50.0, 0, 15.5], [0, 60, 11.5], [0, 0, 1]])
EXTRINSICS = np.array([tr.transform((x, 0, 4), tr.rotation((0, 1, 0), 20 * x)) for x in range(3)])


def replace_element(values, index, value):
    values = np.array(values, float)
    values[index] = value
    return values


@pytest.mark.parametrize("row_count", [3, 4])
def test_indexing_gives_calibrated_cameras(row_count):
    batch = tr.CameraBatch.from_opencv(K, EXTRINSICS[:, :row_count], size=(32, 24), far=9)
    assert len(batch) == 3 and repr(batch) == "CameraBatch(3 cameras)"
    np.testing.assert_array_equal([camera.extrinsics() for camera in batch], EXTRINSICS)
    np.testing.assert_allclose(batch[-1].intrinsics(), K, atol=1e-12)
    assert (batch[1].size, batch[1].far) == ((32, 24), 9)
    np.testing.assert_array_equal(batch[::-2][0].extrinsics(), EXTRINSICS[2])
    assert len(pickle.loads(pickle.dumps(batch[1:]))) == 2
    with pytest.raises(IndexError, match="index 3"):
        batch[3]


def test_arrays_are_copied():
    extrinsics = EXTRINSICS.copy()
    batch = tr.CameraBatch.from_opencv(K, extrinsics)
    extrinsics[:] = np.nan
    np.testing.assert_array_equal(batch[0].extrinsics(), EXTRINSICS[0])


@pytest.mark.parametrize(
    "batch",
    [
        tr.CameraBatch.from_opencv([K, K * [[2], [-1], [1]]], EXTRINSICS[1], near=0.5),
        tr.CameraBatch.from_opencv(K, EXTRINSICS, size=(32, 24)),
        tr.CameraBatch.perspective([(1, 2, 3), (0, 5, 0), (0, -5, 0)], fov=[20, 45, 120]),
        tr.CameraBatch.perspective((4, 0, 0), up=[(1, 0, 0), (0, 0, 2)], far=7),
    ],
)
def test_arrays_pack_as_their_cameras_do(batch):
    expected = tr.CameraBatch(list(batch)).pack((40, 30))
    np.testing.assert_allclose(batch.pack((40, 30)), expected, rtol=1e-14, atol=1e-14)


def test_a_list_is_packed_again_after_an_edit():
    camera = tr.Camera.perspective((0, 0, 2))
    batch = tr.CameraBatch([camera])
    assert batch.pack((8, 8))[0, 11] == -2
    camera.eye = (0, 0, 3)
    assert batch.pack((8, 8))[0, 11] == -3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.eye(4), EXTRINSICS), r"K must have shape 3x3 or Vx3x3, not \(4, 4\)"),
        ((K, np.zeros((2, 3, 3))), r"camera_from_world must .* Vx4x4 .* not \(2, 3, 3\)"),
        (([K, K], EXTRINSICS), r"camera_from_world has shape \(3, 4, 4\), but K .* \(2, 3, 3\)"),
        ((K, EXTRINSICS[:0]), "at least one view"),
        ((K, replace_element(EXTRINSICS, (2, 0, 3), np.nan)), "view 2: .*from_world.*not finite"),
        ((K, replace_element(EXTRINSICS, (1, 0), 0)), "view 1: .*from_world is singular"),
        ((K, EXTRINSICS.transpose(0, 2, 1)), "view 0: .*transposing"),
        (([K, replace_element(K, (0, 0), 0)], None), r"view 1: .*K must be \[\[fx"),
        (([K, K.T], None), r"view 1: .*K must be \[\[fx"),
    ],
)
def test_invalid_calibrations_raise(arguments, message):
    with pytest.raises(tr.Error, match=message):
        tr.CameraBatch.from_opencv(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": [(0, 0, 0), (1, 2, 3)]}, "view 1: .*eye and target must differ"),
        ({"up": [(0, 0, 0), (0, 1, 0)]}, "view 0: .*up must not be zero"),
        ({"fov": [30, 180]}, "view 1: .*fov must be above 0 and below 180"),
        ({"near": 2, "far": 1}, "must be beyond its near"),
    ],
)
def test_invalid_look_at_cameras_raise(options, message):
    with pytest.raises(tr.Error, match=message):
        tr.CameraBatch.perspective((1, 2, 3), **options)
