"""S3, STS and a container's agent in one server on the loopback interface, which misbehaves on request."""

import datetime
import hashlib
import http.server
import json
import re
import threading
import urllib.parse

from servers import REGION, signature

WEB_TOKEN = "web+token/sesame"
AGENT_TOKEN = "agent-token-sesame"


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", headers=(), missing_bytes=0):
        self.send_response(status)
        for header in (*headers, ("Content-Length", len(body) + missing_bytes)):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = missing_bytes > 0
        return True

    def refuse(self, status, code):
        # As the real one does, it repeats the request's credentials.
        return self.answer(status, f"<Error><Code>{code}</Code><Sent>{self.headers}</Sent></Error>".encode())

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path == "/agent":
            if self.headers["authorization"] != AGENT_TOKEN:
                return self.answer(401)
            keys = self.server.issue()
            return self.answer(200, json.dumps(keys | {"Token": keys.pop("SessionToken")}).encode())
        if self.command == "POST":
            form = dict(urllib.parse.parse_qsl(self.body.decode()))
            if (form["WebIdentityToken"], form["RoleArn"]) != (WEB_TOKEN, "arn:aws:iam::1:role/job"):
                return self.refuse(400, "InvalidIdentityToken")
            fields = "".join(f"<{name}>{text}</{name}>" for name, text in self.server.issue().items())
            return self.answer(200, f"<Credentials>{fields}</Credentials>".encode())
        return self.check_signature() or self.server.fault(self) or self.serve_object()

    do_GET = do_PUT = do_POST = do_DELETE = serve

    def check_signature(self):
        pattern = r"Credential=(\w+)/.*SignedHeaders=(.*), Signature=(\w+)"
        key, names, given = re.search(pattern, self.headers["authorization"]).groups()
        signed = {name: self.headers[name] for name in names.split(";")}
        is_right = given == signature(f"sesame-{key}", self.command, self.path, signed)
        is_right &= signed["x-amz-content-sha256"] == hashlib.sha256(self.body).hexdigest()
        if not is_right or signed.get("x-amz-security-token") != f"session/sesame+{key}":
            return self.refuse(403, "SignatureDoesNotMatch")
        self.server.used_keys.add(key)
        return key in self.server.expired_keys and self.refuse(400, "ExpiredToken")

    def serve_object(self):
        objects = self.server.objects
        with self.server.lock:
            held = objects.get(self.path)
            tag = None if held is None else f'"{hashlib.sha256(held).hexdigest()}"'
            if self.command == "GET" and held is None:
                return self.refuse(404, "NoSuchKey")
            if self.command == "GET":
                return self.answer(200, held, [("ETag", tag), ("Last-Modified", self.date_time_string())])
            if self.headers.get("if-match", tag) != tag or (tag and "if-none-match" in self.headers):
                return self.refuse(412, "PreconditionFailed")
            objects[self.path] = self.body if self.command == "PUT" else None
            return self.answer(200)


class MockAws(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, stack):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.variables = {
            "KCACHE_CLUSTER": "s3://kernels",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_REGION": REGION,
        }
        self.lock = threading.Lock()
        self.objects = {}
        # It gets each request for an object, and returns whether it has answered.
        self.fault = lambda request: False
        self.issued_keys, self.used_keys, self.expired_keys = [], set(), set()
        self.life_seconds = 3600
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        stack.callback(self.server_close)
        stack.callback(self.shutdown)

    def handle_error(self, request, address):
        """Daemons hang up, and are killed."""

    def issue(self):
        with self.lock:
            key = f"key{len(self.issued_keys)}"
            self.issued_keys.append(key)
        zone = datetime.timezone(datetime.timedelta(hours=5))
        end = datetime.datetime.now(zone) + datetime.timedelta(seconds=self.life_seconds)
        secrets = {"SecretAccessKey": f"sesame-{key}", "SessionToken": f"session/sesame+{key}"}
        return {"AccessKeyId": key, "Expiration": end.isoformat()} | secrets

    def new_key_variables(self):
        keys = self.issue()
        return {
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys["SessionToken"],
        }

    def count(self, kind):
        with self.lock:
            return sum(f"/{kind}/" in name and held is not None for name, held in self.objects.items())
