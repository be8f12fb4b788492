"""Writes textures as PNG images, with their samplers and UV transforms."""

import io
import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ti_render.core.color import encode_srgb8
from ti_render.core.validation import Array
from ti_render.imaging.write import LDR_SAVE_OPTIONS
from ti_render.io.gltf_writer.document import DocumentBuilder
from ti_render.scene.photos import expand_to_rgba
from ti_render.scene.texture import Bitmap, Texture

_WRAP_CODES = {"repeat": 10497, "clamp": 33071, "mirror": 33648}
_NEAREST, _LINEAR, _TRILINEAR = 9728, 9729, 9987
_FILTER_CODES = {  # for magnification and for minification
    "nearest": (_NEAREST, _NEAREST),
    "bilinear": (_LINEAR, _LINEAR),
    "trilinear": (_LINEAR, _TRILINEAR),
    "anisotropic": (_LINEAR, _TRILINEAR),
    "nearest_mipmap": (_NEAREST, _TRILINEAR),
}
_SHEAR_TOLERANCE = 1e-6


class ImageLayer(NamedTuple):
    """A bitmap that multiplies the `channels` of an RGBA image, such as `"g"` or `"rgba"`.

    Alone, `"a"` takes the bitmap's alpha, or its grey if it has none. If `is_color`, floats are
    encoded as sRGB.
    """

    bitmap: Bitmap
    channels: str
    is_color: bool


class TextureWriter:
    """Writes each distinct image and sampler once."""

    def __init__(self, document: DocumentBuilder) -> None:
        self._document = document
        self._images: dict[tuple[ImageLayer, ...], int] = {}
        self._textures: dict[tuple[Any, ...], int] = {}

    def write(self, texture: Texture, layers: tuple[ImageLayer, ...]) -> dict[str, Any]:
        """Return a `textureInfo` for the product of `layers`, sampled as `texture` is."""
        document, key = self._document, (layers, texture.filter, texture.wrap_uv)
        if layers not in self._images:
            self._images[layers] = self._write_image(layers)
        if key not in self._textures:
            (mag, minification), (s, t) = _FILTER_CODES[texture.filter], texture.wrap_uv
            sampler = document.schema.Sampler(
                magFilter=mag, minFilter=minification, wrapS=_WRAP_CODES[s], wrapT=_WRAP_CODES[t]
            )
            item = document.schema.Texture(
                sampler=document.append("samplers", sampler), source=self._images[layers]
            )
            self._textures[key] = document.append("textures", item)
        info: dict[str, Any] = {"index": self._textures[key], "texCoord": int(texture.uv_set)}
        if texture.transform is not None:
            name = document.use_extension("KHR_texture_transform")
            info["extensions"] = {name: self._decompose_transform(texture.transform)}
        return info

    def _decompose_transform(self, matrix: Array) -> dict[str, Any]:
        """glTF scales, rotates counter-clockwise on the image, and then offsets."""
        (a, b, u), (c, d, v) = matrix.tolist()
        angle = math.atan2(-c, a) if a or c else math.atan2(b, d)
        cosine, sine = math.cos(angle), math.sin(angle)
        if abs(cosine * b - sine * d) > _SHEAR_TOLERANCE * math.hypot(b, d):
            self._document.omit("the shear of a texture's transform")
        scale = [math.hypot(a, c), sine * b + cosine * d]
        return {"offset": [u, v], "rotation": angle, "scale": scale}

    def _write_image(self, layers: tuple[ImageLayer, ...]) -> int:
        document = self._document
        height, width = (max(each.bitmap.pixels.shape[axis] for each in layers) for axis in (0, 1))
        product = np.full((height, width, 4), 255, np.uint8)
        for layer in layers:
            rgba = self._quantize(layer)
            for channel in layer.channels:
                index = "rgba".index(channel)
                is_grey_alpha = layer.channels == "a" and not layer.bitmap.has_alpha
                source = Image.fromarray(rgba[..., 0 if is_grey_alpha else index])
                values = np.asarray(source.resize((width, height), Image.Resampling.BILINEAR))
                product[..., index] = (product[..., index] * values.astype(np.uint16) + 127) // 255
        contents, is_opaque = io.BytesIO(), product[..., 3].min() == 255
        image = Image.fromarray(product[..., :3] if is_opaque else product)
        image.save(contents, **LDR_SAVE_OPTIONS[".png"])
        view = document.add_buffer_view(contents.getvalue())
        return document.append(
            "images", document.schema.Image(mimeType="image/png", bufferView=view)
        )

    def _quantize(self, layer: ImageLayer) -> Array:
        """Return the layer's pixels as HxWx4 uint8."""
        pixels = np.atleast_3d(layer.bitmap.pixels)
        if pixels.dtype.kind != "f":
            return expand_to_rgba(pixels if pixels.itemsize == 1 else np.rint(pixels / 257))
        if pixels.max() > 1:
            self._document.omit("texture values above 1")
        rgba = expand_to_rgba(np.rint(255 * pixels.clip(0, 1)))
        if layer.is_color:
            rgba[..., :3] = expand_to_rgba(encode_srgb8(pixels))[..., :3]
        return rgba
