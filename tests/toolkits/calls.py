"""calls.py BUILD [--mentions|--declared] FILE...: checks that kcache hands on every call of a function whole.

The names are those of NVRTC, nvJitLink, libNVVM and the driver that each FILE exports, or with --mentions,
that occur anywhere in it. A FILE may be a folder. Headers among the files declare the signatures. With
--declared, the names are those in the headers.

A library is made in which each name records its arguments, and is called under "cachectl run --ptx". Either
every argument arrives, or a header must declare the function with parameters that all did.
"""

import ctypes
import json
import mmap
import re
import subprocess
import sys
import tempfile
from pathlib import Path

NAME = rb"(?:(?:__)?(?:nvrtc|nvJitLink|nvvm)|cu)[A-Z]\w*"
HEADERS = {"nvrtc.h", "nvJitLink.h", "nvvm.h", "cuda.h"}
HANDLES = ("nvrtcProgram", "nvJitLinkHandle", "nvvmProgram")
# Both processors pass the last few of each kind on the stack.
INTEGERS, DOUBLES = 12, 10
# This is what each function returns. It is an error, so that kcache reads no output.
STATUS = 77


def names_in(library, mentions):
    if mentions:
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return {name.decode() for name in re.findall(rb"\0(" + NAME + rb")(?=\0)", content)}
    symbols = subprocess.run(["nm", "-D", "--defined-only", library], capture_output=True, check=True).stdout
    return {name.decode() for name in re.findall(rb" T (" + NAME + rb")", symbols)}


def declarations_in(header):
    """Maps each function to the list of its parameters."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", header.read_text(errors="replace"), flags=re.S)
    found = re.findall(rf"(?:Result|CUDAAPI)\s+({NAME.decode()})\s*\(([^;{{]*?)\)\s*[;{{]", text)
    # A callback's own parameters are not the function's.
    return {name: re.sub(r"\([^()]*\)", "", parameters).split(",") for name, parameters in found}


def make_recorder(names, folder):
    parameters = [f"long i{n}" for n in range(INTEGERS)] + [f"double d{n}" for n in range(DOUBLES)]
    body = "".join(f"seen[{n}] = {parameter.split()[1]};" for n, parameter in enumerate(parameters))
    lines = [
        f"long seen[{len(parameters)}]; static int record({','.join(parameters)}) {{{body} return {STATUS};}}"
    ]
    lines += [f'int {name}() __attribute__((alias("record")));' for name in names]
    (folder / "recorder.c").write_text("\n".join(lines))
    subprocess.run(
        ["cc", "-w", "-shared", "-fPIC", "recorder.c", "-o", "recorder.so"], cwd=folder, check=True
    )
    return folder / "recorder.so"


def call(library, name):
    """Returns how many of the first arguments arrive."""
    # kcache may read through a pointer of a function that it serves, and then finds zeros.
    zeros = ctypes.create_string_buffer(4096)
    integers = [ctypes.addressof(zeros) + 16 * n for n in range(INTEGERS)]
    doubles = list(range(1001, 1001 + DOUBLES))
    seen = (ctypes.c_long * (INTEGERS + DOUBLES)).in_dll(library, "seen")
    seen[:] = [0] * len(seen)
    status = library[name](*map(ctypes.c_long, integers), *map(ctypes.c_double, doubles))
    assert status == STATUS, f"{name} gave {status}"
    return next((n for n, sent in enumerate(integers + doubles) if seen[n] != sent), len(seen))


def declared_name(name):
    return re.sub(
        r"^__(nvJitLink[A-Za-z]+)_\d+_\d+$", r"\1", name.replace("cuGetProcAddress_v2", "cuGetProcAddress")
    )


def check(build, files, flags=()):
    """Returns how many names kcache serves, and how many it hands on whole."""
    names, declared = set(), {}
    for file in files:
        if file.name in HEADERS:
            declared |= declarations_in(file)
        elif ".so" in file.suffixes and "builtins" not in file.name:
            names |= names_in(file, "--mentions" in flags)
    if "--declared" in flags:
        names |= set(declared)
    with tempfile.TemporaryDirectory() as folder:
        recorder = make_recorder(names, Path(folder))
        command = [build / "bin/cachectl", "run", "--ptx", "--", sys.executable, __file__, "--call", recorder]
        done = subprocess.run(
            command,
            input=" ".join(names),
            env={"KCACHE_SOCKET": f"{folder}/none"},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, f"status {done.returncode}: {done.stderr}"
    arrived = json.loads(done.stdout)
    served = {name for name in names if arrived[name] < INTEGERS + DOUBLES}
    for name in served:
        parameters = declared.get(declared_name(name))
        assert parameters, f"{name} loses arguments, and no header declares it"
        is_floating = any(re.search(r"\b(float|double)\b(?!\s*\*)|\.\.\.", text) for text in parameters)
        assert len(parameters) <= arrived[name] and not is_floating, f"{name} loses arguments: {parameters}"
    for name in names - served:
        first = declared.get(declared_name(name), [""])[0]
        assert not any(handle in first for handle in HANDLES), f"{name} takes a handle, and is not served"
    assert served and names - served, f"too few names were found: {names}"
    return len(served), len(names - served)


def main(first, *rest):
    if first == "--call":
        library = ctypes.CDLL(rest[0])
        print(json.dumps({name: call(library, name) for name in sys.stdin.read().split()}))
        return
    places = [Path(place) for place in rest if not place.startswith("--")]
    files = {file.resolve() for place in places for file in (place.rglob("*") if place.is_dir() else [place])}
    print("served: {}, handed on whole: {}".format(*check(Path(first), files, rest)))


if __name__ == "__main__":
    main(*sys.argv[1:])
