"""A photo's ICC profile and EXIF orientation, through `over` and `save`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageCms, ImageOps

import ti_render as tr

PHOTO = np.random.default_rng(0).integers(0, 256, (2, 3, 3), np.uint8)
ORIENTATION = ExifTags.Base.Orientation
# sRGB with its red and blue primaries exchanged.
BGR_PROFILE = (
    ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    .tobytes()
    .replace(b"rXYZ", b"?XYZ")
    .replace(b"bXYZ", b"rXYZ")
    .replace(b"?XYZ", b"bXYZ")
)


def make_frame(width=3, height=2):
    """A transparent frame whose first pixel is red."""
    color = np.zeros((height, width, 4), np.uint8)
    color[0, 0] = (255, 0, 0, 255)
    return tr.Frame({"color": color})


@pytest.fixture
def write_photo(tmp_path):
    def write_photo(orientation=1, profile=None):
        exif = Image.Exif()
        exif.update({ORIENTATION: orientation, ExifTags.Base.Artist: "private"})
        Image.fromarray(PHOTO).save(tmp_path / "photo.png", exif=exif, icc_profile=profile)
        return tmp_path / "photo.png"

    return write_photo


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp"])
def test_save_embeds_profile_and_orientation(write_photo, tmp_path, name):
    make_frame().over(write_photo(6, BGR_PROFILE)).save(tmp_path / name)
    with Image.open(tmp_path / name) as image:
        assert (image.size, image.info["icc_profile"]) == ((3, 2), BGR_PROFILE)
        assert dict(image.getexif()) == {ORIENTATION: 6}


def test_render_is_converted_to_the_photos_profile(write_photo):
    with Image.open(write_photo(profile=BGR_PROFILE)) as image:
        composite = make_frame().over(image)
    for frame in (composite, make_frame().over(composite)):
        assert_allclose(frame.color[0, 0], (0, 0, 255, 255), atol=1)
        assert_array_equal(frame.color[1, :, :3], PHOTO[1])
    assert_allclose(composite.over(PHOTO).color[0, 0], (255, 0, 0, 255), atol=1)


def test_damaged_profile_is_ignored(write_photo):
    assert make_frame().over(write_photo(profile=b"damaged")).color[0, 0, 0] == 255


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_frame_of_the_upright_size_gets_the_upright_photo(write_photo, tmp_path, orientation):
    path = write_photo(orientation)
    make_frame(2, 3).over(path, opacity=0).save(tmp_path / "a.png")
    with Image.open(path) as photo, Image.open(tmp_path / "a.png") as saved:
        assert_array_equal(np.asarray(saved)[..., :3], ImageOps.exif_transpose(photo))
        assert ORIENTATION not in saved.getexif()
