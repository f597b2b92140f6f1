"""Compile the kernels to kernels.ptx with NVRTC or, with --check, prove the committed file current and valid.

Needs NVIDIA's compiler packages, which tests/setup installs.
"""

import argparse
import ctypes
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).parent
NVIDIA = Path(sysconfig.get_path("purelib")) / "nvidia"
# PTX for the oldest architecture runs on all later ones.
OLDEST = "52"
CHECKED = (OLDEST, "70", "80", "90", "120")


def compile_ptx() -> str:
    source = "".join(path.read_text() for path in [HERE / "prelude.cuh", *sorted(HERE.glob("*.cu"))])
    libraries = NVIDIA / "cuda_nvrtc/lib"
    ctypes.CDLL(str(next(libraries.glob("libnvrtc-builtins.so.*"))))
    nvrtc = ctypes.CDLL(str(libraries / "libnvrtc.so.12"))
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    failed = nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(f"-arch=compute_{OLDEST}".encode()))

    def fetch(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    if failed:
        sys.exit(fetch("ProgramLog"))
    return fetch("PTX")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    committed = HERE / "kernels.ptx"
    if not parser.parse_args().check:
        committed.write_text(compile_ptx())
    elif committed.read_text() != compile_ptx():
        sys.exit("kernels.ptx is out of date: run kernels/compile.py")
    for architecture in CHECKED:
        options = [f"-arch=sm_{architecture}", "--warn-on-spills", "--warning-as-error", "-o", os.devnull]
        subprocess.run([NVIDIA / "cuda_nvcc/bin/ptxas", *options, committed], check=True)
    print(f"kernels.ptx is current and assembles for sm_{', sm_'.join(CHECKED)}")


if __name__ == "__main__":
    main()
