"""CUDA's driver API through ctypes: what any process gets, whatever its torch."""

from __future__ import annotations

import ctypes
import re
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

from ..runtime.probe import Place, Skip
from ..runtime.results import Device, Devices, DriverFile, DriverVersion, GpuContext

CAPABILITY_MAJOR, CAPABILITY_MINOR, INTEGRATED = 75, 76, 18  # CUdevice_attribute
MULTIPROCESSORS, COMPUTE_MODE = 16, 20
EXCLUSIVE_PROCESS = 3  # CUcomputemode
PCI_ADDRESS = (50, 33, 34)  # the attributes for its domain, bus and device
ROOM_NEEDED_MIB = 1536  # beside the context: tensors, and the libraries' code and workspaces


class Driver:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)

    def call(self, function: str, *args: object) -> None:
        code = getattr(self.library, function)(*args)
        if code:
            text = c_char_p()
            if hasattr(self.library, "cuGetErrorString"):
                self.library.cuGetErrorString(code, byref(text))
            detail = f": {text.value.decode()}" if text.value else ""
            raise RuntimeError(f"{function} returned CUDA error {code}{detail}")

    def integer(self, function: str, *args: object) -> int:
        value = c_int()
        self.call(function, byref(value), *args)
        return value.value


def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise Skip("there is no NVIDIA driver") from None


def identity(place: Place) -> DriverFile:
    """The file that gets loaded, and its version if it tells."""
    number = c_int()
    code = _library().cuDriverGetVersion(byref(number))
    with open("/proc/self/maps", errors="replace") as maps:
        path = re.search(r" (/.*/libcuda\.so[.\d]*)$", maps.read(), re.MULTILINE)
    return {"path": path and path[1], "driver_cuda": None if code else number.value}


def version(place: Place) -> DriverVersion:
    """The newest CUDA that the driver serves. This is answered without starting it."""
    number = c_int()
    if code := _library().cuDriverGetVersion(byref(number)):
        raise RuntimeError(f"cuDriverGetVersion returned CUDA error {code}")
    return {"driver_cuda": number.value}


def devices(place: Place) -> Devices:
    """The GPUs in CUDA's own order, after it has applied CUDA_VISIBLE_DEVICES."""
    driver = Driver()
    found: list[Device] = []
    for index in range(driver.integer("cuDeviceGetCount")):
        device = driver.integer("cuDeviceGet", index)
        name, memory = ctypes.create_string_buffer(256), c_size_t()
        driver.call("cuDeviceGetName", name, len(name), device)
        driver.call("cuDeviceTotalMem_v2", byref(memory), device)
        major = driver.integer("cuDeviceGetAttribute", CAPABILITY_MAJOR, device)
        minor = driver.integer("cuDeviceGetAttribute", CAPABILITY_MINOR, device)
        found.append(
            {
                "index": index,
                "name": name.value.decode(errors="replace"),
                "capability": major * 10 + minor,
                "memory_bytes": memory.value,
                "multiprocessors": driver.integer("cuDeviceGetAttribute", MULTIPROCESSORS, device),
            }
        )
    return {"gpus": found}


def context(place: Place) -> GpuContext:
    driver = Driver()
    device = driver.integer("cuDeviceGet", place.index)
    handle, free, total = c_void_p(), c_size_t(), c_size_t()
    driver.call("cuDevicePrimaryCtxRetain", byref(handle), device)
    driver.call("cuCtxSetCurrent", handle)
    driver.call("cuMemGetInfo_v2", byref(free), byref(total))
    # On unified memory the free figure leaves out page cache that an allocation would reclaim.
    unified = driver.integer("cuDeviceGetAttribute", INTEGRATED, device)
    if free.value >> 20 < ROOM_NEEDED_MIB and not unified:
        raise Skip(f"the GPU is full: {free.value >> 20} MiB free of {ROOM_NEEDED_MIB} needed")
    address = (driver.integer("cuDeviceGetAttribute", part, device) for part in PCI_ADDRESS)
    return {
        "driver_cuda": driver.integer("cuDriverGetVersion"),
        "unified": bool(unified),
        "exclusive": driver.integer("cuDeviceGetAttribute", COMPUTE_MODE, device)
        == EXCLUSIVE_PROCESS,
        "bus": "{:04x}:{:02x}:{:02x}".format(*address),
        "free_bytes": free.value,
        "total_bytes": total.value,
    }
