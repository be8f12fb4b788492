"""Formats that are read through trimesh, and its use as a fallback."""

import sys

import pytest

import ti_render as tr
from tests.support.interchange_files import encode_3mf, format_3mf_model, format_3mf_quad

trimesh = pytest.importorskip("trimesh")


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("a.xaml", "trimesh", "trimesh"),
        ("a.3mf", "lib3mf", "3mf"),
        ("a.dxf", "ezdxf.recover", "dxf"),
    ],
)
def test_missing_library_error_names_the_extra(write_file, monkeypatch, name, module, extra):
    for each in ("trimesh", module):
        monkeypatch.setitem(sys.modules, each, None)
    with pytest.raises(tr.Error, match=rf"{name}: .*ti-render\[{extra}\]"):
        tr.load(write_file(name, encode_3mf("")))


def test_3mf_opens_through_trimesh_without_lib3mf(write_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "lib3mf", None)
    path = write_file("a.3mf", encode_3mf(format_3mf_model(format_3mf_quad())))
    with pytest.warns(tr.AssetWarning, match=r"without units or colours.*ti-render\[3mf\]"):
        assert tr.load(path).triangle_count == 2


@pytest.mark.parametrize("name", ["a.3dxml", "a.3mf", "a.dae", "a.dxf", "a.xaml", "a.zae"])
def test_corrupt_file_error_names_the_file(write_file, name):
    with pytest.raises(tr.Error, match=name):
        tr.load(write_file(name, "not a model\n"))


def test_trimesh_resolver_follows_the_read_policy(write_file, monkeypatch):
    write_file("../textures/near.png", "near"), write_file("../far.png", "far")
    resolved = []

    def read_model(resolver, **_):
        for name in ("../textures/near.png", "../far.png", "https://example.invalid/a.png"):
            try:
                resolved.append(resolver[name])
            except tr.Error:
                resolved.append(None)
        return {"vertices": [(0, 0, 0), (1, 0, 0), (0, 1, 0)], "faces": [(0, 1, 2)]}

    monkeypatch.setitem(trimesh.exchange.load.mesh_loaders, "xaml", read_model)
    with pytest.warns(tr.AssetWarning, match="root=|never fetched"):
        assert tr.load(write_file("a.xaml", "x")).triangle_count == 1
    assert resolved == [b"near", None, None]
