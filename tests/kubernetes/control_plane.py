"""A real etcd, API server and controller manager on loopback. There is no kubelet and no scheduler."""

import json
import secrets

from programs import TOOLS, run, start, wait_for


class ControlPlane:
    def __init__(self, scratch):
        self.scratch = scratch
        self.kubeconfig = scratch / "kubeconfig"
        token = secrets.token_hex(16)
        (scratch / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        key, certificate = scratch / "server.key", scratch / "server.crt"
        run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
        )
        self.write_kubeconfig(certificate, token)

        start(scratch / "etcd.log", TOOLS / "bin/etcd", f"--data-dir={scratch}/etcd", "--unsafe-no-fsync")
        start(
            scratch / "api-server.log",
            TOOLS / "bin/kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={scratch}/tokens",
            "--service-account-issuer=test",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
        )
        wait_for("the API server", lambda: self.succeeds("get", "--raw=/readyz"))
        start(
            scratch / "controllers.log",
            TOOLS / "bin/kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--controllers=daemonset,serviceaccount",
            "--leader-elect=false",
            "--secure-port=0",
        )
        wait_for("the controllers", lambda: self.succeeds("get", "serviceaccount", "default"))

    def write_kubeconfig(self, certificate, token):
        server = {"server": "https://127.0.0.1:6443", "certificate-authority": str(certificate)}
        settings = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(settings))

    def kubectl(self, *arguments, **options):
        environment = {"KUBECONFIG": str(self.kubeconfig), "HOME": str(self.scratch)}
        return run(TOOLS / "bin/kubectl", *arguments, env=environment, **options)

    def succeeds(self, *arguments):
        return self.kubectl(*arguments, check=False).returncode == 0

    def get(self, *arguments):
        """Returns None if there is no such object."""
        return json.loads(self.kubectl("get", *arguments, "--ignore-not-found", "-o=json").stdout or "null")
