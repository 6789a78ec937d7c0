"""The worker's entry point: `python kernels/__main__.py REQUEST_FD REPLY_FD PLACE`.

multiprocessing runs this file again in spawned children, which is how they find the package.
"""

import gc
import importlib
import importlib.util
import os
import sys

PACKAGE = "_gpuconform_kernels"


def _register_package() -> None:
    here = os.path.dirname(os.path.realpath(__file__))
    # Python put this folder on the path, and an editable install the checkout. Either would
    # shadow the stack's modules, such as Hugging Face's `kernels`.
    ours = (here, os.path.dirname(here))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) not in ours]
    spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(here, "__init__.py"))
    assert spec and spec.loader
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[PACKAGE])


gc.set_threshold(100_000)  # collections take a fifth of torch's import otherwise
_register_package()

if __name__ == "__main__":
    importlib.import_module(f"{PACKAGE}.runtime.worker").main(*sys.argv[1:])
