"""What must work before any Triton kernel can say something: the C build step and a tiny dot."""

import inspect
import os
import tempfile
from importlib.machinery import ExtensionFileLoader
from importlib.util import module_from_spec, spec_from_loader
from typing import cast

import triton
import triton.language as tl

from ..runtime.bench import Bench, Trial, dtype_named, measured
from ..runtime.probe import Place, Skip, call, entry_point
from ..runtime.results import Accuracy, Headers, Measured

MODULE = "gpuconform_c_step"
SOURCE = f"""
#include <Python.h>
static struct PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{MODULE}", NULL, -1, NULL}};
PyMODINIT_FUNC PyInit_{MODULE}(void) {{
  PyObject *module = PyModule_Create(&definition);
  if (module) PyModule_AddIntConstant(module, "python", PY_VERSION_HEX >> 16);
  return module;
}}
"""


def c_build(place: Place) -> Headers:
    """Build and load a C module with Triton's own builder, as its first launch does."""
    build = entry_point("triton.runtime.build", "_build")
    flags: list[list[str]] = [[]] if "ccflags" in inspect.signature(build).parameters else []
    with tempfile.TemporaryDirectory(dir=os.getcwd()) as folder:
        source = os.path.join(folder, "main.c")
        with open(source, "w") as file:
            file.write(SOURCE)
        library = call(build, MODULE, source, folder, [], [], [], *flags)
        spec = spec_from_loader(MODULE, ExtensionFileLoader(MODULE, library))
        assert spec is not None
        major, minor = divmod(module_from_spec(spec).python, 256)
    return {"python_headers": f"{major}.{minor}"}


@triton.jit
def _dot_kernel(a_ptr: tl.tensor, out_ptr: tl.tensor, steps: tl.tensor, N: tl.constexpr) -> None:
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    a = tl.load(a_ptr + at)
    total = tl.zeros((N, N), tl.float32)
    for _ in range(steps):  # a bound known only at run time: some interpreters break on it
        total += tl.dot(a, a)
    tl.store(out_ptr + at, total.to(a.dtype))


@measured
def dot(bench: Bench, dtype: str) -> Trial:
    a = bench.randn(32, 32, dtype=dtype_named(dtype))
    out = bench.output(a.shape, a.dtype)
    _dot_kernel[(1,)](bench.put(a), out, 2, N=32)
    return Trial(out, lambda: 2 * a.double() @ a.double())


def ready(place: Place, dtype: str) -> Measured:
    """The tiny dot. An interpreter that gets it wrong is no fault of the stack."""
    if place.kind != "interpreter":
        return dot(place, dtype=dtype)
    try:
        metrics = cast(Accuracy, dot(place, dtype=dtype))
    except Exception as error:
        raise Skip(f"Triton's interpreter does not run in this stack: {error}") from error
    if metrics["not_finite"] or metrics["norm_error"] > 0.01:
        raise Skip(f"Triton's interpreter computes {dtype} wrongly")
    return metrics
