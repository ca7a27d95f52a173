"""One program calls NVRTC as cuDNN does, compiles a Triton kernel and runs nvcc, as a user's job would."""

from support import CHECKOUT
from triton_runs import counts_in

TOOLKIT = CHECKOUT / ".cache/nvcc/nvidia/cu13"
NVRTC = CHECKOUT / ".cache/cuda-13.0/nvidia/cu13/lib/libnvrtc.so.13"
CUDNN = {"uncovered": [{"compiler": "cuDNN or cuBLASLt", "count": 1}]}

JOB = f"""
    import ctypes, hashlib, subprocess, tempfile, settings, unknown_calls

    def show(code):
        print(len(code), hashlib.sha256(code).hexdigest())

    @triton.jit
    def multiply(x, y, n, BLOCK: tl.constexpr):
        tl.store(y, tl.load(x) * settings.FACTOR)

    project = os.path.dirname(settings.__file__)
    nvrtc = ctypes.CDLL("{NVRTC}")
    unknown_calls.as_cudnn(nvrtc)
    program = ctypes.c_void_p()
    source = open(project + "/kernel.cu", "rb").read()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, project.encode() + b"/kernel.cu", 0, None, None)
    show(unknown_calls.cubin_of(nvrtc, program))
    with tempfile.NamedTemporaryFile(suffix=".cubin") as output:
        command = ["{TOOLKIT}/bin/nvcc", "-arch=sm_90", "-cubin", project + "/kernel.cu", "-o", output.name]
        subprocess.run(command)
        show(output.read())
    try:
        show(compile_kernel(multiply, 256).asm["cubin"])
    except OSError:
        print("no room")
"""


def test_gives_the_results_of_a_plain_run_cold_warm_edited_and_after_a_full_disk(triton):
    project = triton.folder / "project"
    project.mkdir()
    (project / "kernel.cu").write_text(
        '#include "factor.h"\n__global__ void multiply(int* x) { *x *= FACTOR; }\n'
    )
    triton.environment["PYTHONPATH"] += f":{project}"
    # Each run has its script in another folder, which line information would name.
    triton.environment.update(
        LD_LIBRARY_PATH=str(NVRTC.parent), PYTHONDONTWRITEBYTECODE="1", TRITON_DISABLE_LINE_INFO="1"
    )

    def edit(factor):
        """Returns what a plain run prints after the edit."""
        (project / "factor.h").write_text(f"#define FACTOR {factor}\n")
        (project / "settings.py").write_text(f"FACTOR = {factor}\n")
        return triton.run(JOB).stdout

    def cached(launcher=("--",)):
        printed, summary = triton.cached(JOB, launcher)
        return printed, counts_in(summary)

    first = edit(3)
    assert cached() == (first, {"misses": 3} | CUDNN)
    assert cached() == (first, {"hits": 3} | CUDNN)

    edited = edit(5)
    assert len(set(edited.splitlines()) - set(first.splitlines())) == 3
    small = triton.folder / "small"
    small.mkdir()
    mount = f'mount -t tmpfs -o size=16k none {small} && TMPDIR={small} exec "$@"'
    assert cached(["--", "unshare", "-rm", "sh", "-c", mount, "sh"])[0] != edited
    assert cached()[0] == edited
    assert cached() == (edited, {"hits": 3} | CUDNN)

    printed, summary = triton.cached(JOB, ["--refresh", "--"])
    assert (printed, counts_in(summary), summary["differences"]) == (edited, {"misses": 3} | CUDNN, [])
