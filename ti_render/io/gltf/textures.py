"""Reads textures, decoding their images on worker threads while the file is parsed."""

import copy
import io
import math
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future
from typing import NamedTuple

from ti_render.core.errors import Error
from ti_render.imaging.read import read_image
from ti_render.io.files import read_bytes
from ti_render.io.gltf.document import Document, decode_data_uri, decode_file_uri, is_data_uri
from ti_render.io.gltf.json_object import EMPTY_OBJECT, JsonObject
from ti_render.scene.texture import Texture

_WRAP_MODES = {10497: "repeat", 33071: "clamp", 33648: "mirror"}
_TRANSFORM_EXTENSION = "KHR_texture_transform"
_NEAREST, _LINEAR = 9728, 9729
_Transform = tuple[tuple[float, ...], ...]


class TextureBinding(NamedTuple):
    """An image with the sampler state, UV set and UV transform that a material uses for it."""

    image: JsonObject
    filter: str
    wrap: str | tuple[str, str]
    uv_set: int
    transform: _Transform | None


class TextureReader:
    """Decodes each image once, and creates one `Texture` per distinct `TextureBinding`."""

    def __init__(self, document: Document, executor: Executor) -> None:
        self._document, self._executor = document, executor
        self._futures_by_source: dict[Hashable, Future[Texture]] = {}
        self._futures_by_image: dict[JsonObject, Future[Texture]] = {}
        self._textures: dict[TextureBinding, Texture] = {}

    def read_binding(self, texture_info: JsonObject) -> TextureBinding | None:
        """Parse a material's `textureInfo`. Returns None if the texture has no supported image."""
        document = self._document
        texture = texture_info.get_reference("index", document.textures)
        # Basis Universal is lossy, so its fallback image is preferred.
        webp, basisu = map(texture.get_extension, ("EXT_texture_webp", "KHR_texture_basisu"))
        source = next((each for each in (webp, texture, basisu) if "source" in each), None)
        if source is None:
            document.files.add_warning(
                f"{texture.path} is skipped: it has no image in a known format"
            )
            return None
        sampler = (
            texture.get_reference("sampler", document.samplers)
            if "sampler" in texture
            else EMPTY_OBJECT
        )
        u, v = (sampler.get_choice(key, _WRAP_MODES, 10497) for key in ("wrapS", "wrapT"))
        return TextureBinding(
            source.get_reference("source", document.images),
            _select_filter(sampler),
            u if u == v else (u, v),
            read_uv_set(texture_info),
            read_uv_transform(texture_info),
        )

    def start_decoding(self, image: JsonObject) -> None:
        """Submit `image` to the executor, unless it was submitted before."""
        if image in self._futures_by_image:
            return
        try:
            cache_key, read_contents = self._resolve_source(image)
        except _MissingImageError as cause:
            self._futures_by_image[image] = Future()
            self._futures_by_image[image].set_exception(cause)
            return
        if cache_key not in self._futures_by_source:
            self._futures_by_source[cache_key] = self._executor.submit(
                lambda: _decode_texture(read_contents())
            )
        self._futures_by_image[image] = self._futures_by_source[cache_key]

    def wait_for_texture(self, binding: TextureBinding) -> Texture | None:
        """Wait for the image of `binding`. Returns None after a warning if it cannot be read."""
        if binding not in self._textures:
            future = self._futures_by_image[binding.image]
            if isinstance(cause := future.exception(), Error):
                self._document.files.add_warning(
                    f"texture {_describe_image(binding.image)} is skipped: {cause}"
                )
                return None
            texture = self._textures[binding] = copy.copy(future.result())
            with binding.image.add_error_context():
                _, texture.filter, texture.wrap, texture.uv_set, texture.transform = binding
        return self._textures[binding]

    def _resolve_source(
        self, image: JsonObject
    ) -> tuple[Hashable, Callable[[], bytes | memoryview]]:
        """Return a cache key for `image`, and a function that reads its encoded bytes."""
        document = self._document
        if "bufferView" in image:
            view = image.get_reference("bufferView", document.buffer_views)
            contents = document.get_view_bytes(view)
            return (id(contents.obj), view.get_integer("byteOffset", 0)), lambda: contents
        uri = image.get_string("uri")
        if is_data_uri(uri):
            return uri, lambda: decode_data_uri(uri)
        try:
            path = document.files.find_image(decode_file_uri(uri))
        except Error as cause:
            raise _MissingImageError(cause) from cause
        return path, lambda: read_bytes(path)


class _MissingImageError(Error):
    """An image file is missing or not allowed. Its textures are skipped; the load continues."""


def _decode_texture(contents: bytes | memoryview) -> Texture:
    return Texture(read_image(io.BytesIO(contents)))


def _describe_image(image: JsonObject) -> str:
    uri = image.get_string("uri", "data:")
    return image.path if is_data_uri(uri) else f"'{decode_file_uri(uri)}'"


def _select_filter(sampler: JsonObject) -> str:
    """Select one filter for both magnification and minification."""
    has_mipmaps = sampler.get_integer("minFilter", 0) not in (_NEAREST, _LINEAR)
    if sampler.get_integer("magFilter", _LINEAR) == _NEAREST:
        return "nearest_mipmap" if has_mipmaps else "nearest"
    return "trilinear" if has_mipmaps else "bilinear"


def read_uv_set(texture_info: JsonObject) -> int:
    """Return the n of the `TEXCOORD_n` attribute that a texture reads."""
    uv_transform = texture_info.get_extension(_TRANSFORM_EXTENSION)
    return uv_transform.get_integer("texCoord", texture_info.get_integer("texCoord", 0))


def read_uv_transform(texture_info: JsonObject) -> _Transform | None:
    """Return the 2x3 UV matrix, if there is one: scale, rotate, then offset.

    The rotation is counter-clockwise on the image, where v points down.
    """
    uv_transform = texture_info.get_extension(_TRANSFORM_EXTENSION)
    if not uv_transform.values:
        return None
    u, v = uv_transform.get_numbers("offset", (0, 0))
    width, height = uv_transform.get_numbers("scale", (1, 1))
    angle = uv_transform.get_number("rotation", 0)
    cosine, sine = math.cos(angle), math.sin(angle)
    return (cosine * width, sine * height, u), (-sine * width, cosine * height, v)
