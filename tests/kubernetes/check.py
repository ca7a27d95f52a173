"""check.py BUILD SCRATCH: applies the manifests to an API server, and runs the pods that it then holds.

run.sh starts this in namespaces of its own.
"""

import copy
import http.client
import json
import os
import re
import secrets
import signal
import sys
from pathlib import Path

from control_plane import ControlPlane
from images import make_images
from node import Node, Pod
from programs import CHECKOUT, SHIPPED, expect, require, run, wait_for
from warm_image import check_warm_image

CACHECTL = "/opt/kcache/bin/cachectl"
GPU_NODE = {
    "apiVersion": "v1",
    "kind": "Node",
    "metadata": {"name": "gpu-node", "labels": {"kubernetes.io/os": "linux"}},
    "spec": {"taints": [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]},
}


def apply_manifests(cluster):
    """Returns the pod that the DaemonSet's controller makes for a GPU node, and the example pod."""
    cluster.kubectl("create", "-f", "-", text=json.dumps(GPU_NODE))
    cluster.kubectl("taint", "node", "gpu-node", "node.kubernetes.io/not-ready-")
    for name in ("daemonset.yaml", "pod.yaml"):
        cluster.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", SHIPPED / name)
    print("ok: the API server admits the manifests, with strict validation and no warning")
    [daemon] = wait_for("the DaemonSet's pod", lambda: cluster.get("--namespace=kcache", "pods"))["items"]
    print("ok: the DaemonSet makes a pod for a node that has the GPU taint")
    return daemon, cluster.get("pod", "kcache-example")


def check_pod_security(cluster, daemon, job):
    """The level "restricted" must object only to what the manual says that each pod needs."""
    cluster.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted")
    for_chown = {"unrestricted capabilities", "runAsNonRoot != true", "runAsUser=0"}
    for pod, needs in ((job, set()), (daemon, for_chown)):
        trial = json.dumps(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": pod["spec"]}
        )
        warning = wait_for(
            "a warning about hostPath",
            lambda trial=trial: cluster.kubectl("create", "--dry-run=server", "-f", "-", text=trial).stderr,
        )
        objections = set(re.findall(r"[:,] ([^(),:]+) \(", warning))
        name = pod["spec"]["containers"][0]["name"]
        is_as_documented = objections == needs | {"restricted volume types"} and f'"{name}"' not in warning
        expect(
            f'the container {name} needs nothing beyond "restricted" but hostPath', is_as_documented, warning
        )


def check_settings(cluster, daemon, images):
    [version] = re.findall(r"project\(kcache VERSION ([\d.]+)", (CHECKOUT / "CMakeLists.txt").read_text())
    expect("the image is tagged with this version", f"kcache:{version}" in images, list(images))
    settings = cluster.get("--namespace=kcache", "configmap", "kcached")["data"]["kcached.toml"]
    [stop_timeout] = re.findall(r'stop_timeout = "(\d+)s"', settings)
    grace = daemon["spec"]["terminationGracePeriodSeconds"]
    expect("the grace period is longer than stop_timeout", grace > int(stop_timeout), grace)


def start_daemon(node, description):
    daemon = Pod(node, description)
    daemon.start()

    def has_started():
        require(daemon.runtime.poll() is None, "the daemon has ended")
        return daemon.passes("startupProbe")

    wait_for("the startup probe", has_started)
    return daemon


def start_shell(node, job, uid):
    """Starts the example pod as `uid`, and keeps it running so that commands can be run in it."""
    description = copy.deepcopy(job)
    description["spec"]["securityContext"].update(runAsUser=uid, runAsGroup=uid, runAsNonRoot=uid != 0)
    description["spec"]["containers"][0].update(command=["sleep", "infinity"], args=[])
    pod = Pod(node, description)
    pod.start()
    return pod


def run_example_in(pod, job):
    [container] = job["spec"]["containers"]
    done = pod.execute(*container["command"], *container["args"])
    return done.stdout + done.stderr


def report(pod, *arguments):
    return json.loads(pod.execute(CACHECTL, *arguments, "--json", check=False).stdout)


def summary_of(pod, script):
    return json.loads(pod.execute(CACHECTL, "run", "--summary", "--json", "--", "sh", "-c", script).stderr)


def check_example(node, daemon, job):
    log = Pod(node, job).run()
    expect("the example pod has its kernel compiled", ": compiled in " in log, log)
    log = Pod(node, job).run()
    expect("the example pod hits when it runs again", ": hit in " in log, log)
    origins = [toolkit["origin"] for toolkit in report(daemon, "toolkit", "list")["toolkits"]]
    expect("the daemon has adopted the pod's toolkit", origins == ["adopted"], origins)

    [port] = daemon.container["ports"]
    # This is not 127.0.0.1, so a daemon that listens only there does not answer.
    connection = http.client.HTTPConnection("127.0.0.2", port["containerPort"], timeout=30)
    connection.request("GET", "/metrics")
    metrics = connection.getresponse().read().decode()
    expect("the metrics count that hit for the pod's uid", 'hits_total{uid="1000"} 1\n' in metrics, metrics)


def check_isolation(node, daemon, user, root):
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    facts = (r"Uid:\t[1-9]", r"CapBnd:\t0+\n", r"NoNewPrivs:\t1", r"Seccomp:\t2")
    is_confined = all(re.search(fact, status) for fact in facts)
    expect("the daemon runs under seccomp, without root or capabilities", is_confined, status)
    for name, pod, wanted in (
        ("a pod", user, {"sandbox", "permissions"}),
        ("the daemon's pod", daemon, {"permissions"}),
    ):
        checks = [check for check in report(pod, "doctor")["checks"] if check["name"] in wanted]
        is_well = {check["name"] for check in checks if check["status"] == "ok"} == wanted
        is_well = is_well and all(check["status"] == "ok" for check in checks)
        expect(f"doctor in {name} passes {sorted(wanted)}", is_well, checks)
    mode = node.host_path("/var/cache/kcache/store").stat().st_mode
    expect("no other user of the node can read the store", mode & 0o077 == 0, oct(mode))

    totals = [report(pod, "list")["total"] for pod in (daemon, user, root)]
    expect(
        "the administrator and the owner see the entry, and root in a pod does not",
        totals == [1, 1, 0],
        totals,
    )
    removal = root.execute("rm", "-f", "/run/kcache/kcached.sock", check=False)
    expect("the socket's folder is read-only in a pod", "Read-only" in removal.stderr, removal)


def check_unmodified_programs(cluster, node, job, user):
    nvrtc = (
        "cd /tmp && echo '__global__ void one(int* x) { *x = 1; }' > one.cu && "
        "nvrtc-direct /usr/local/cuda/lib64/libnvrtc.so.13 one.cu one.cu one -- -arch=sm_90"
    )
    ptxas = "cd /tmp && ptxas -arch=sm_90 one.ptx -o assembled.cubin"

    def outcomes(pod, script):
        summary = summary_of(pod, script)
        return [summary[name] for name in ("hits", "misses", "bypassed")]

    found = [outcomes(user, nvrtc), outcomes(user, ptxas)]
    expect("without a secret, NVRTC is cached and ptxas is not", found == [[0, 1, 0], [0, 0, 1]], found)
    cluster.kubectl(
        "create", "secret", "generic", "kcache-scope", f"--from-literal=secret={secrets.token_hex(32)}"
    )
    found = [outcomes(start_shell(node, job, uid), f"{nvrtc} && {ptxas}") for uid in (1001, 1002)]
    expect("pods of two users share both once they have one", found == [[1, 1, 0], [2, 0, 0]], found)


def children_of(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for file in files for child in file.read_text().split()]


def check_orphans_are_reaped(daemon):
    [parent] = children_of(daemon.pid)
    workers = wait_for("a spare worker", lambda: children_of(parent))
    os.kill(parent, signal.SIGKILL)
    wait_for("the orphans to be reaped", lambda: not any(Path(f"/proc/{pid}").exists() for pid in workers))
    print("ok: workers whose parent has died leave no zombies")


def check_restarts(node, description, daemon, job, user):
    expect("the liveness probe passes", daemon.passes("livenessProbe"))
    sockets = [node.host_path("/run/kcache"), daemon.volumes["admin-socket"] / "socket"]
    for folder in sockets:
        (folder / "kcached.sock").rename(folder / "away")
    expect(
        "the probes fail without a socket",
        not daemon.passes("livenessProbe") and not daemon.passes("startupProbe"),
    )
    for folder in sockets:
        (folder / "away").rename(folder / "kcached.sock")

    expect("the daemon ends well within the grace period", daemon.stop(signal.SIGTERM) == 0)
    log = run_example_in(user, job)
    expect("a running pod then compiles by itself", ": local in " in log, log)
    daemon = start_daemon(node, description)
    log = run_example_in(user, job)
    expect("that pod hits once a new pod of the DaemonSet runs", ": hit in " in log, log)
    daemon.stop(signal.SIGKILL)
    start_daemon(node, description)
    log = run_example_in(user, job)
    expect("it also hits after the daemon was killed", ": hit in " in log, log)


def check_pods(cluster, node, description, job):
    user = start_shell(node, job, 1000)
    print("ok: the Dockerfile builds, and a pod starts before the node has a daemon")
    daemon = start_daemon(node, description)
    check_example(node, daemon, job)
    check_isolation(node, daemon, user, start_shell(node, job, 0))
    check_unmodified_programs(cluster, node, job, user)
    check_orphans_are_reaped(daemon)
    check_restarts(node, description, daemon, job, user)


def check_all(build, scratch):
    os.umask(0o022)
    run("ip", "link", "set", "lo", "up")
    cluster = ControlPlane(scratch)
    description, job = apply_manifests(cluster)
    check_pod_security(cluster, description, job)
    node = Node(scratch, make_images(build, scratch), cluster)
    check_settings(cluster, description, node.images)
    try:
        check_warm_image(node)
        check_pods(cluster, node, description, job)
    finally:
        node.remove_containers()


def main():
    build, scratch = map(Path, sys.argv[1:])
    try:
        check_all(build, scratch)
    except BaseException:
        for log in sorted(scratch.glob("*.log")):
            print(f"--- {log.name}", *log.read_text().splitlines()[-8:], sep="\n", file=sys.stderr)
        raise


if __name__ == "__main__":
    main()
