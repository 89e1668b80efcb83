"""Builds the C core and its Cython binding into one extension."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup


def paths(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path().glob(pattern))


core = Extension(
    "spillq._core",
    sources=["src/spillq/_core.pyx", *paths("csrc/*/*.c")],
    depends=paths("csrc/*/*.h"),
    include_dirs=["csrc", "csrc/include"],
    extra_compile_args=["-std=c11", "-O3", "-pthread", "-fvisibility=hidden", "-flto"],
    extra_link_args=["-O3", "-pthread", "-flto"],
    define_macros=[("_POSIX_C_SOURCE", "200809L"), ("_FILE_OFFSET_BITS", "64")],
)

setup(ext_modules=cythonize([core], build_dir="build/cython"))
