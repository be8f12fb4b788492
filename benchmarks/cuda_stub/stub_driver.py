"""Runs the calling script again on a stub CUDA driver, which runs no kernel. Needs a C compiler."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path


def get_ptx_directory() -> Path:
    """Return where the stub saves PTX files. Without the stub, rerun the script on it and exit."""
    if "CUDA_STUB_PTX" in os.environ:
        return Path(os.environ["CUDA_STUB_PTX"])
    with tempfile.TemporaryDirectory() as directory:
        source, library = Path(__file__).with_name("driver.c"), Path(directory, "libcuda.so.1")
        options = ["-O2", "-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
        subprocess.run(["cc", *options, source, "-o", library], check=True)
        library.with_name("libcuda.so").symlink_to(library)
        variables = {
            "CUDA_STUB_PTX": directory,
            "LD_LIBRARY_PATH": directory,
            "TI_OFFLINE_CACHE": "0",
        }
        sys.exit(subprocess.run([sys.executable, *sys.argv], env=os.environ | variables).returncode)
