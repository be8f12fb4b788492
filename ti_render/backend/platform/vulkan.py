"""Asks the Vulkan loader for its devices. Taichi cannot tell a GPU from a software driver."""

import ctypes
import functools
import math
import os
import sys
from typing import NamedTuple

from ti_render.core.errors import Error

GPU_DEVICE_PATHS = ("/dev/dri", "/dev/nvidiactl", "/dev/dxg")  # on Linux: DRM, NVIDIA and WSL

_INSTANCE_CREATE_INFO = 1  # VkStructureType
_GPU_TYPES = (1, 2, 3)  # VkPhysicalDeviceType: integrated, discrete and virtual
_MAX_DEVICES = 32
_FEATURE_COUNT, _SHADER_INT64 = 55, 40  # VkPhysicalDeviceFeatures is an array of VkBool32


class VulkanDevice(NamedTuple):
    name: str
    is_gpu: bool
    max_buffer_bytes: int  # maxStorageBufferRange
    has_int64: bool = True  # the rasterizer's edge functions need it


class _InstanceCreateInfo(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int32), ("unused", ctypes.c_void_p * 7))


class _DeviceProperties(ctypes.Structure):
    _fields_ = (
        ("versions_and_ids", ctypes.c_uint32 * 4),
        ("type", ctypes.c_int32),
        ("name", ctypes.c_char * 256),
        ("cache_id_and_padding", ctypes.c_uint8 * 20),
        ("earlier_limits", ctypes.c_uint32 * 7),
        ("storage_buffer_range", ctypes.c_uint32),
        ("unused", ctypes.c_uint64 * 128),
    )


@functools.cache
def list_vulkan_devices() -> tuple[VulkanDevice, ...]:
    """Return the loader's devices. On macOS, Taichi uses no loader, so this is empty."""
    try:
        loader = ctypes.CDLL("vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1")
    except OSError:
        return ()
    instance, create_info = ctypes.c_void_p(), _InstanceCreateInfo(_INSTANCE_CREATE_INFO)
    if loader.vkCreateInstance(ctypes.byref(create_info), None, ctypes.byref(instance)) != 0:
        return ()
    count, handles = ctypes.c_uint32(_MAX_DEVICES), (ctypes.c_void_p * _MAX_DEVICES)()
    has_failed = loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0
    devices = []
    for handle in [] if has_failed else handles[: count.value]:
        properties = _DeviceProperties()
        loader.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), ctypes.byref(properties))
        name, is_gpu = properties.name.decode(errors="replace"), properties.type in _GPU_TYPES
        features = (ctypes.c_uint32 * _FEATURE_COUNT)()
        loader.vkGetPhysicalDeviceFeatures(ctypes.c_void_p(handle), features)
        has_int64 = bool(features[_SHADER_INT64])
        devices.append(VulkanDevice(name, is_gpu, properties.storage_buffer_range, has_int64))
    loader.vkDestroyInstance(instance, None)
    return tuple(devices)


def has_driver() -> bool:
    """On macOS, Taichi loads the MoltenVK that it bundles."""
    return sys.platform == "darwin" or bool(list_vulkan_devices())


def has_suitable_gpu() -> bool:
    """Return whether a device is a GPU with 64-bit integers."""
    if sys.platform == "linux" and not any(os.access(path, os.F_OK) for path in GPU_DEVICE_PATHS):
        return False  # listing the devices would spend 50 ms on loading a software driver
    return any(device.is_gpu and device.has_int64 for device in list_vulkan_devices())


def select_device(index: int) -> None:
    """Make Taichi use the device at `index` in `list_vulkan_devices`."""
    if index >= (device_count := len(list_vulkan_devices())):
        raise Error(f"gpu={index} is out of range: the Vulkan device count is {device_count}")
    os.environ["TI_VISIBLE_DEVICE"] = str(index)


def _list_candidate_gpus() -> list[VulkanDevice]:
    """Return the GPUs that Taichi may choose. It prefers a GPU unless a device is selected."""
    devices, selected = list_vulkan_devices(), os.environ.get("TI_VISIBLE_DEVICE", "")
    if selected.isdecimal() and int(selected) < len(devices):
        devices = (devices[int(selected)],)
    return [device for device in devices if device.is_gpu]


def is_software_driver() -> bool:
    return sys.platform != "darwin" and not _list_candidate_gpus()


def get_max_buffer_bytes() -> float:
    """Beyond this size a GPU's kernels read zeros. Software drivers do not enforce theirs."""
    return min((device.max_buffer_bytes for device in _list_candidate_gpus()), default=math.inf)
