"""Fixtures that write model files, and measure what was loaded from them."""

import numpy as np
import pytest
from PIL import Image

import ti_render as tr
from tests.support.gltf_builder import GltfBuilder


@pytest.fixture
def write_file(tmp_path):
    """Writes text or bytes, unchanged, under the model's directory, and returns the path."""

    def write_file(name, content):
        path = tmp_path / "project" / "model" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def write_image(write_file):
    """Writes a PNG of one colour."""

    def write_image(name, color=(255, 0, 0)):
        path = write_file(name, b"")
        Image.new("RGB", (2, 2), color).save(path, "PNG")
        return path

    return write_image


@pytest.fixture
def load_meshes(write_file):
    """Writes a model and returns its meshes."""
    return lambda name, content, **options: [
        node.thing for node in tr.load(write_file(name, content), **options).nodes
    ]


@pytest.fixture
def get_corner_values():
    """An attribute of a mesh as Tx3xN, which does not depend on how vertices are numbered."""
    return lambda mesh, name="positions": getattr(mesh.geometry, name)[mesh.geometry.triangles]


@pytest.fixture
def compute_area_vectors(get_corner_values):
    """Tx3: each triangle's normal, scaled to its area."""

    def compute_area_vectors(mesh):
        a, b, c = get_corner_values(mesh).transpose(1, 0, 2)
        return np.cross(b - a, c - a) / 2

    return compute_area_vectors


@pytest.fixture
def builder(tmp_path):
    return GltfBuilder(tmp_path)
