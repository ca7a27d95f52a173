"""own_compiler.py FILE.ptx ARCH: assembles PTX with the ptxas on PATH, through the cache."""

import subprocess
import sys
import tempfile
from pathlib import Path

import kcache


def assemble(ptx: Path, arch: str) -> bytes:
    def build() -> dict[str, bytes]:
        print("running ptxas")
        with tempfile.TemporaryDirectory() as folder:
            cubin = Path(folder, "out.cubin")
            subprocess.run(["ptxas", f"-arch={arch}", str(ptx), "-o", str(cubin)], check=True)
            return {"out.cubin": cubin.read_bytes()}

    # The key covers the compiler and its arguments. kcache adds the input file.
    version = subprocess.run(["ptxas", "--version"], check=True, capture_output=True, text=True).stdout
    files = kcache.get_or_build("my-ptxas", repr([version, arch]), build, name=ptx.name, depends_on=[ptx])
    return files["out.cubin"]


if __name__ == "__main__":
    print(len(assemble(Path(sys.argv[1]), sys.argv[2])), "bytes")
