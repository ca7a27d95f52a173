"""Runs pods with runc, doing the part of a kubelet that the manifests need.

A container gets its pod's command, variables, users, capabilities, seccomp profile, process namespace,
volumes and memory limit. It shares the test's network.
"""

import base64
import json
import os
import platform
import secrets
from dataclasses import dataclass
from pathlib import Path

from programs import TOOLS, require, run, start, wait_for

# A container has these unless it drops them.
USUAL_CAPABILITIES = (
    "CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID".split()
)
SYSTEM_MOUNTS = [
    {"destination": "/proc", "type": "proc", "source": "proc"},
    {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
    {"destination": "/dev/pts", "type": "devpts", "source": "devpts", "options": ["newinstance"]},
    {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
    {"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup", "options": ["ro"]},
]


@dataclass
class Node:
    """The node's own files, such as those of hostPath volumes, are below `scratch`/host."""

    scratch: Path
    images: dict
    control_plane: object

    def runc(self, *arguments):
        return (TOOLS / "bin/runc", f"--root={self.scratch}/runc", *arguments)

    def host_path(self, path):
        return self.scratch / "host" / path.lstrip("/")

    def new_folder(self, name):
        # A container's cgroup is named after its folder, so the name must differ from those of other runs.
        folder = self.scratch / f"{name}-{secrets.token_hex(4)}"
        folder.mkdir()
        return folder

    def remove_containers(self):
        """Their processes would end with the test anyway, but their cgroups would stay."""
        for name in run(*self.runc("list", "--quiet")).stdout.split():
            run(*self.runc("delete", "--force", name), check=False)


def memory_limit(container):
    limit = container["resources"].get("limits", {}).get("memory")
    if not limit:
        return {}
    return {"memory": {"limit": int(limit[:-2]) * {"Mi": 2**20, "Gi": 2**30}[limit[-2:]]}}


def default_seccomp_profile(capabilities):
    """Returns the default profile of CRI-O and Podman, as it is for a container with these capabilities."""
    profile = json.loads((TOOLS / "share/containers/seccomp.json").read_text())
    facts = {*capabilities, {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]}

    def applies(rule):
        included = all(facts.intersection(names) for names in rule.get("includes", {}).values())
        return included and not any(facts.intersection(names) for names in rule.get("excludes", {}).values())

    keys = ("names", "action", "args", "errnoRet")
    rules = [
        {key: rule[key] for key in keys if rule.get(key)} for rule in filter(applies, profile["syscalls"])
    ]
    return {key: profile[key] for key in ("defaultAction", "defaultErrnoRet")} | {"syscalls": rules}


class Pod:
    """One run of a pod that has one main container. The constructor runs the init containers."""

    def __init__(self, node, description):
        self.node = node
        self.spec = description["spec"]
        self.namespace = f"--namespace={description['metadata']['namespace']}"
        [self.container] = self.spec["containers"]
        self.volumes = {volume["name"]: self.make_volume(volume) for volume in self.spec["volumes"]}
        self.process_namespace = {"type": "pid"}
        if self.spec.get("shareProcessNamespace"):
            self.process_namespace["path"] = self.start_init()
        for container in self.spec["initContainers"]:
            run(*self.prepare(container))

    def start_init(self):
        """Like the pause container, this process does nothing but reap orphans."""
        log = self.node.new_folder("init") / "init.log"
        init = start(log, "unshare", "--pid", "--fork", "bash", "-c", "echo ready; sleep infinity & wait")
        wait_for("the pod's init", lambda: "ready" in log.read_text())
        return f"/proc/{init.pid}/ns/pid_for_children"

    def make_volume(self, volume):
        if "hostPath" in volume:
            path = self.node.host_path(volume["hostPath"]["path"])
            if volume["hostPath"]["type"] == "DirectoryOrCreate":
                path.mkdir(mode=0o755, parents=True, exist_ok=True)
            return path
        folder = self.node.new_folder("volume")
        if "emptyDir" in volume:
            folder.chmod(0o777)
            return folder
        files = self.node.control_plane.get(self.namespace, "configmap", volume["configMap"]["name"])["data"]
        for name, text in files.items():
            (folder / name).write_text(text)
        return folder

    def variables(self, container):
        for variable in container.get("env", []):
            if "value" in variable:
                yield f"{variable['name']}={variable['value']}"
                continue
            source = variable["valueFrom"]["secretKeyRef"]
            secret = self.node.control_plane.get(self.namespace, "secret", source["name"])
            require(secret or source.get("optional"), f"there is no secret {source['name']}")
            if secret:
                yield f"{variable['name']}={base64.b64decode(secret['data'][source['key']]).decode()}"

    def mounts(self, container):
        for mount in container["volumeMounts"]:
            yield {
                "destination": mount["mountPath"],
                "source": str(self.volumes[mount["name"]] / mount.get("subPath", "")),
                "type": "bind",
                "options": ["rbind", "ro" if mount.get("readOnly") else "rw"],
            }

    def prepare(self, container):
        """Writes the container's settings for runc, and returns the command that runs it."""
        require(container["image"] in self.node.images, f"there is no image {container['image']}")
        image = self.node.images[container["image"]]
        security = self.spec["securityContext"] | container["securityContext"]
        require(security["runAsUser"] != 0 or not security["runAsNonRoot"], "runAsNonRoot forbids root")
        require(security["seccompProfile"]["type"] == "RuntimeDefault", "the seccomp profile is not known")
        changes = security.get("capabilities", {})
        kept = [] if "ALL" in changes.get("drop", []) else USUAL_CAPABILITIES
        capabilities = [f"CAP_{name}" for name in kept + changes.get("add", [])]
        settings = {
            "ociVersion": "1.0.0",
            "root": {"path": str(image.root), "readonly": security.get("readOnlyRootFilesystem", False)},
            "mounts": [*SYSTEM_MOUNTS, *self.mounts(container)],
            "process": {
                "args": container.get("command", image.entrypoint) + container.get("args", []),
                "env": [*image.environment, *self.variables(container)],
                "cwd": "/",
                "user": {"uid": security["runAsUser"], "gid": security["runAsGroup"]},
                "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
                "noNewPrivileges": not security.get("allowPrivilegeEscalation", True),
            },
            "linux": {
                "namespaces": [self.process_namespace, {"type": "mount"}, {"type": "ipc"}, {"type": "uts"}],
                "resources": memory_limit(container),
                "seccomp": default_seccomp_profile(capabilities),
            },
        }
        self.bundle = self.node.new_folder(container["name"])
        (self.bundle / "config.json").write_text(json.dumps(settings))
        pid_file = f"--pid-file={self.bundle}/pid"
        return self.node.runc("run", f"--bundle={self.bundle}", pid_file, self.bundle.name)

    def run(self):
        """Runs the main container to its end, and returns its log."""
        done = run(*self.prepare(self.container))
        return done.stdout + done.stderr

    def start(self):
        command = self.prepare(self.container)
        self.runtime = start(self.node.scratch / f"{self.bundle.name}.log", *command)

        def is_running():
            require(self.runtime.poll() is None, f"the container {self.bundle.name} has ended")
            # runc makes this file, whole, once the container has started.
            return (self.bundle / "pid").exists()

        wait_for("the container", is_running)
        self.pid = int((self.bundle / "pid").read_text())

    def execute(self, *command, **options):
        """Does what "kubectl exec" does."""
        return run(*self.node.runc("exec", self.bundle.name, *command), **options)

    def passes(self, probe_name):
        probe = self.container[probe_name]
        done = self.execute(*probe["exec"]["command"], check=False, timeout=probe["timeoutSeconds"])
        return done.returncode == 0

    def stop(self, signal):
        """Returns the container's exit status. It must end within the pod's grace period."""
        os.kill(self.pid, signal)
        return self.runtime.wait(self.spec["terminationGracePeriodSeconds"])
