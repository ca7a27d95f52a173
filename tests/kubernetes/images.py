"""Makes the images that the manifests name. The test pulls none, so it makes their bases from local files."""

import json
import os
import re
import resource
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from programs import CHECKOUT, SHIPPED, TOOLS, run


@dataclass
class Image:
    root: Path
    entrypoint: list = field(default_factory=list)
    environment: list = field(default_factory=lambda: ["PATH=/usr/bin:/bin"])


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def make_installation(build, folder):
    """Lays the built programs out as the tarball does."""
    for name in ("bin/kcached", "bin/cachectl", "libexec/kcache/kcache-worker"):
        copy(build / name, folder / name)
    shutil.copytree(build / "lib", folder / "lib", symlinks=True)


def make_base(build, installation, root):
    """The base has a shell, a few commands, and the libraries that the tarball would carry or expect."""
    commands = [shutil.which(name) for name in ("chmod", "chown", "cp", "rm", "sh", "sleep")]
    for command in commands:
        copy(command, root / "bin" / Path(command).name)
    programs = [
        *installation.glob("bin/*"),
        *installation.glob("libexec/*/*"),
        *installation.glob("lib/*.so"),
    ]
    programs.append(build / "bin/nvrtc-direct")
    libraries = {Path(path) for path in re.findall(r"(/\S+) \(0x", run("ldd", *commands, *programs).stdout)}
    c_library = next(path for path in libraries if path.name == "libc.so.6")
    libraries |= {c_library.with_name(name) for name in ("libdl.so.2", "libpthread.so.0", "librt.so.1")}
    for library in libraries:
        copy(library, root / library.relative_to("/"))


class Builder:
    """Runs Buildah on a storage of its own."""

    POLICY = f"--signature-policy={TOOLS}/etc/containers/policy.json"

    def __init__(self, scratch):
        self.storage = (f"--root={scratch}/images", f"--runroot={scratch}/images-run", "--storage-driver=vfs")
        # buildah looks for netavark even if no step needs a network.
        (scratch / "containers.conf").write_text(f'[engine]\nhelper_binaries_dir = ["{TOOLS}/lib/podman"]\n')
        self.environment = {
            "PATH": f"{TOOLS}/bin:/usr/bin:/bin",
            "HOME": str(scratch),
            "TMPDIR": str(scratch),
        }
        self.environment["CONTAINERS_CONF"] = str(scratch / "containers.conf")

    def buildah(self, *arguments):
        return run(TOOLS / "bin/buildah", *self.storage, *arguments, env=self.environment).stdout.strip()

    def add_base(self, name, root):
        container = self.buildah("from", self.POLICY, "scratch")
        self.buildah("copy", container, root, "/")
        self.buildah("commit", self.POLICY, "--rm", container, name)

    def build(self, dockerfile, tag, context, *flags):
        # By default, Buildah raises these limits, which the root of a container may not do.
        for name, kind in (("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC)):
            flags += ("--ulimit={}={}:{}".format(name, *resource.getrlimit(kind)),)
        self.buildah(
            "build", self.POLICY, "--pull=never", f"--file={dockerfile}", f"--tag={tag}", *flags, context
        )
        settings = json.loads(self.buildah("inspect", "--type=image", tag))["OCIv1"]["config"]
        root = self.buildah("mount", self.buildah("from", self.POLICY, "--pull=never", tag))
        return Image(Path(root), settings["Entrypoint"], settings["Env"])


def build_kcache_image(installation, base, scratch):
    """Builds the Dockerfile as it is. Returns the tag that its comment gives, and the image."""
    dockerfile = SHIPPED / "Dockerfile"
    [base_name] = re.findall(r"^FROM (\S+)", dockerfile.read_text(), re.MULTILINE)
    [tag] = re.findall(r"docker build .* -t (\S+)", dockerfile.read_text())
    builder = Builder(scratch)
    builder.add_base(base_name, base)
    return tag, builder.build(dockerfile, tag, installation)


def make_cuda_image(build, base, root):
    """This takes the place of NVIDIA's image. It has NVRTC, a program that calls it, and ptxas."""
    shutil.copytree(base, root)
    nvrtc = next(Path(os.environ["CUDA_HOME"]).glob("lib*/libnvrtc.so.13"))
    for library in (nvrtc, *nvrtc.parent.glob("libnvrtc-builtins.so.13.*")):
        copy(library, root / "usr/local/cuda/lib64" / library.name)
    copy(build / "bin/nvrtc-direct", root / "bin/nvrtc-direct")
    copy(CHECKOUT / ".cache/ptxas/nvidia/cu13/bin/ptxas", root / "bin/ptxas")
    return Image(root)


def make_images(build, scratch):
    """Returns the images by name."""
    installation, base = scratch / "installation", scratch / "base"
    make_installation(build, installation)
    make_base(build, installation, base)
    tag, image = build_kcache_image(installation, base, scratch)
    cuda_image = make_cuda_image(build, base, scratch / "cuda-image")
    return {tag: image, "nvidia/cuda:13.0.1-runtime-ubuntu24.04": cuda_image}
