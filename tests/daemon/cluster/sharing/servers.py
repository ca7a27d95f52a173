"""A real S3 server on the loopback interface, and a client that signs for it."""

import contextlib
import ctypes
import hashlib
import hmac
import http.client
import json
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

from nodes import CHECKOUT, wait_until

REGION = "eu-north-1"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def signature(secret, method, target, headers):
    """Returns AWS's signature of version 4. `headers` are those that it covers, with names in lower case."""
    path, _, query = target.partition("?")
    names = sorted(headers)
    lines = [f"{name}:{headers[name]}" for name in names]
    request = "\n".join([method, path, query, *lines, "", ";".join(names), headers["x-amz-content-sha256"]])
    scope = [headers["x-amz-date"][:8], REGION, "s3", "aws4_request"]
    digest = hashlib.sha256(request.encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for text in (*scope, "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], "/".join(scope), digest])):
        key = hmac.digest(key, text.encode(), "sha256")
    return key.hex()


def die_with_parent():
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def make_certificate(stem, names="IP:127.0.0.1"):
    command = "openssl req -x509 -noenc -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /O=tests"
    files = ["-keyout", f"{stem}.key", "-out", f"{stem}.crt", "-addext", f"subjectAltName={names}"]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return f"{stem}.crt"


class SeaweedFS:
    """It has the bucket "kernels". A user's secret is "secret-of-" and the name."""

    USERS = {"admin": ["Admin", "Read", "Write", "List"], "reader": ["Read", "List"], "writer": ["Write"]}

    def __init__(self, stack, folder):
        servers = ("master", "volume", "filer", "s3")
        flags = [f"-{server}.port{kind}" for server in servers for kind in ("", ".grpc")] + ["-s3.port.https"]
        ports = dict(zip(flags, free_ports(len(flags))))
        self.port, self.tls_port = ports["-s3.port"], ports["-s3.port.https"]
        self.certificate = make_certificate(folder / "s3")
        identities = [
            {
                "name": name,
                "actions": may,
                "credentials": [{"accessKey": name, "secretKey": f"secret-of-{name}"}],
            }
            for name, may in self.USERS.items()
        ]
        (folder / "users.json").write_text(json.dumps({"identities": identities}))
        command = [
            CHECKOUT / ".cache/seaweedfs/bin/weed",
            *"server -s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3.port.iceberg=0".split(),
            *"-master.raftHashicorp -master.electionTimeout=1s -master.volumeSizeLimitMB=256".split(),
            *"-volume.max=32 -volume.minFreeSpace=0 -dir=. -s3.config=users.json".split(),
            *"-s3.cert.file=s3.crt -s3.key.file=s3.key".split(),
            *"-filer.localSocket=f.sock -s3.localSocket=s.sock".split(),
            *(f"{flag}={port}" for flag, port in ports.items()),
        ]
        log = stack.enter_context((folder / "log").open("w"))
        environment = {"HOME": str(folder)}
        self.process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=log, stderr=log, preexec_fn=die_with_parent
        )
        # It leaves sockets in /tmp that are named for its ports.
        for server in servers:
            left = Path(f"/tmp/seaweedfs-{server}-grpc-{ports[f'-{server}.port.grpc']}.sock")
            stack.callback(left.unlink, missing_ok=True)
        stack.callback(self.process.wait)
        stack.callback(self.process.kill)

        def stores():
            assert self.process.poll() is None, (folder / "log").read_text()
            with contextlib.suppress(OSError):
                self.call("PUT", "/kernels")
                return self.call("PUT", "/kernels/ready", bytes(100_000)).status == 200

        wait_until("SeaweedFS stores objects", stores)

    def variables(self, user="admin"):
        return {
            "AWS_ENDPOINT_URL": f"https://127.0.0.1:{self.tls_port}",
            "AWS_CA_BUNDLE": self.certificate,
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": user,
            "AWS_SECRET_ACCESS_KEY": f"secret-of-{user}",
        }

    def call(self, method, target, body=b""):
        """Returns the response, with its body in `content`."""
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        headers = {"host": f"127.0.0.1:{self.port}", "x-amz-date": now}
        headers["x-amz-content-sha256"] = hashlib.sha256(body).hexdigest()
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential=admin/{now[:8]}/{REGION}/s3/aws4_request, "
            f"SignedHeaders={';'.join(sorted(headers))}, "
            f"Signature={signature('secret-of-admin', method, target, headers)}"
        )
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, target, body, headers)
            response = connection.getresponse()
            response.content = response.read()
        return response

    def keys(self, prefix):
        listing = self.call("GET", f"/kernels?list-type=2&prefix={prefix}").content.decode()
        return re.findall("<Key>(.*?)</Key>", listing)
