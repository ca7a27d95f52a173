"""Follows the recipe of docs/warming.md, and runs the image as a locked-down container."""

import json
import shutil

from images import Builder, Image
from node import SYSTEM_MOUNTS, default_seccomp_profile
from programs import CHECKOUT, expect, run

NVRTC = "/usr/local/cuda/lib64/libnvrtc.so.13"
SMALL_TMP = {
    "destination": "/tmp",
    "type": "tmpfs",
    "source": "tmpfs",
    "options": ["noexec", "nosuid", "size=64m", "mode=1777"],
}


def compile_command(arch):
    return ["nvrtc-direct", NVRTC, "/app/k.cu", "/app/k.cu", "/tmp/out", "--", f"-arch={arch}", "-I/app"]


def run_container(node, image, command, uid, mounts):
    """Returns what the command has printed. The container has a read-only root and no capabilities."""
    folder = node.new_folder("container")
    settings = {
        "ociVersion": "1.0.0",
        "root": {"path": str(image.root), "readonly": True},
        "mounts": [*SYSTEM_MOUNTS, SMALL_TMP, *mounts],
        "hostname": folder.name,
        "process": {
            "args": image.entrypoint + command,
            "env": [*image.environment, "LD_LIBRARY_PATH=/usr/local/cuda/lib64", "KCACHE_LOG=1"],
            "cwd": "/",
            "user": {"uid": uid, "gid": uid},
            "capabilities": {},
            "noNewPrivileges": True,
        },
        "linux": {
            "namespaces": [{"type": kind} for kind in ("pid", "mount", "ipc", "uts", "network")],
            "seccomp": default_seccomp_profile([]),
        },
    }
    (folder / "config.json").write_text(json.dumps(settings))
    done = run(*node.runc("run", f"--bundle={folder}", folder.name))
    return done.stdout + done.stderr


def make_program_image(scratch):
    root = scratch / "my-app"
    shutil.copytree(scratch / "cuda-image", root)
    shutil.copytree(scratch / "installation", root / "usr", symlinks=True, dirs_exist_ok=True)
    (root / "tmp").mkdir()
    (root / "app").mkdir()
    (root / "app/value.h").write_text("#define VALUE 7\n")
    (root / "app/k.cu").write_text("#include <value.h>\n__global__ void store(int* x) { *x = VALUE; }\n")
    return Image(root)


def check_warm_image(node):
    base = make_program_image(node.scratch)
    context = node.new_folder("context")
    output = {"destination": "/out", "source": str(context), "type": "bind", "options": ["rbind", "rw"]}
    record = ["cachectl", "run", "--record", "/out/kernels.toml", "--", *compile_command("sm_90")]
    run_container(node, base, record, 0, [output])

    builder = Builder(node.scratch)
    builder.add_base("my-app", base.root)
    arguments = ("--build-arg=BASE=my-app", "--build-arg=ARCHS=sm_80,sm_90", "--network=host")
    image = builder.build(CHECKOUT / "packaging/image/Dockerfile", "my-app:warm", context, *arguments)
    for arch, is_warm in (("sm_80", True), ("sm_90", True), ("sm_86", False)):
        log = run_container(node, image, compile_command(arch), 12345, [])
        outcome = "hits" if is_warm else "compiles"
        expect(
            f"a locked-down container of the warm image {outcome} for {arch}", (" hit" in log) == is_warm, log
        )
