"""Builds the C core and its Cython binding into one extension, and the AMQP codec into another."""

import shutil
import subprocess
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_py import build_py

# The hot calls are flattened across files, hence link-time optimization. Vectorizing them only
# turns pairs of stores into wide loads that stall, and the core has no loop that gains from it.
SHARED_FLAGS = ["-O3", "-flto=auto", "-fno-tree-vectorize", "-pthread"]


def paths(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path().glob(pattern))


class BuildWithCommit(build_py):
    """Leaves the commit where the lab finds it, to put in its results."""

    def run(self) -> None:
        super().run()
        if Path(".git").exists() and shutil.which("git") and not self.editable_mode:
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            commit = subprocess.run(command, capture_output=True, check=False).stdout
            Path(self.build_lib, "spillq/lab/COMMIT").write_bytes(commit)


core = Extension(
    "spillq._core",
    sources=["src/spillq/_core.pyx", *paths("csrc/*/*.c")],
    depends=paths("csrc/*/*.h"),
    include_dirs=["csrc", "csrc/include"],
    libraries=["m"],
    extra_compile_args=["-std=c11", "-fvisibility=hidden", "-fno-plt", *SHARED_FLAGS],
    extra_link_args=SHARED_FLAGS,
    define_macros=[("_POSIX_C_SOURCE", "200809L"), ("_FILE_OFFSET_BITS", "64")],
)

amqp_codec = Extension(
    "spillq.amqp._codec",
    sources=["src/spillq/amqp/_codec.pyx"],
    depends=paths("src/spillq/include/*.h"),
    include_dirs=["src/spillq/include"],
)

setup(
    ext_modules=cythonize([core, amqp_codec], build_dir="build/cython"),
    cmdclass={"build_py": BuildWithCommit},
    options={"build_ext": {"parallel": 2}},
)
