import contextlib
import tempfile
import urllib.parse
import uuid
from pathlib import Path

from any_back_end import AnyBackEnd
from nodes import SharingTest, wait_until
from servers import SeaweedFS, make_certificate


class Bucket(AnyBackEnd, SharingTest):
    @classmethod
    def setUpClass(cls):
        stack = contextlib.ExitStack()
        cls.addClassCleanup(stack.close)
        cls.server = SeaweedFS(
            stack, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kcache-")))
        )

    def setUp(self):
        super().setUp()
        self.prefix = uuid.uuid4().hex
        self.variables = self.server.variables() | {"KCACHE_CLUSTER": f"s3://kernels/{self.prefix}/team=a b"}

    def all_names(self):
        return self.server.keys(self.prefix)

    def call(self, method, name, content=b""):
        response = self.server.call(method, "/kernels/" + urllib.parse.quote(name), content)
        self.assertEqual(response.status, 200)
        return response

    def read(self, name):
        return self.call("GET", name).content

    def write(self, name, content):
        self.call("PUT", name, content)

    def test_what_is_used_becomes_new_for_the_lifecycle_rule(self):
        self.node().builds(0)
        names = self.names("entry") + self.names("lists")

        def dates(header):
            return [self.call("GET", name).headers[header] for name in names]

        written = dates("last-modified")
        wait_until("a second has passed", lambda: not set(dates("date")) & set(written))
        self.assertEqual(self.node().builds(0), 0)
        self.assertEqual(dates("last-modified"), written)
        node = self.node("--cluster-expiry", "15s")
        self.assertEqual(node.builds(0), 0)
        self.assertFalse(set(dates("last-modified")) & set(written))
        self.assertEqual(node.figure("cluster_published"), 0)
        self.assertEqual(self.node().builds(0), 0)

    def test_a_missing_permission_is_named(self):
        self.node().builds(0)
        reader = self.node(**self.server.variables("reader"))
        self.assertEqual(reader.builds(0, 2), 1)
        self.assertRegex(reader.notes, "1 entry was not sent .* 403 AccessDenied. Allow s3:PutObject")
        self.assertRegex(reader.cluster_checks(), "ok reading.*\nproblem writing.*Allow s3:PutObject")
        writer = self.node(**self.server.variables("writer"))
        self.assertEqual(writer.builds(5), 1)
        self.assertRegex(writer.notes, "failed: .*Allow s3:GetObject and s3:ListBucket")
        self.assertRegex(writer.cluster_checks(), "problem reading.*Allow s3:GetObject")

    def test_the_systems_certificates_are_trusted_unless_others_are_named(self):
        self.assertIn(
            "not signed by one in the system's file /etc/", self.node(AWS_CA_BUNDLE="").cluster_checks()
        )
        node = self.node(AWS_CA_BUNDLE="", SSL_CERT_FILE=self.server.certificate)
        self.assertIn("ok writing", node.cluster_checks())

    def test_a_wrong_secret_bucket_or_certificate_is_named_and_costs_no_job(self):
        for variables, cause in (
            ({"AWS_SECRET_ACCESS_KEY": "sesame"}, "403 SignatureDoesNotMatch"),
            ({"KCACHE_CLUSTER": "s3://absent"}, "404 NoSuchBucket"),
            ({"AWS_CA_BUNDLE": make_certificate(self.scratch / "other")}, "its certificate"),
            ({"AWS_ENDPOINT_URL": f"https://localhost:{self.server.tls_port}"}, "its certificate"),
        ):
            node = self.node(**variables)
            self.assertEqual(node.builds(0), 1)
            self.assertRegex(node.notes, f"1 entry was not sent .*{cause}")
            self.assertNotIn("sesame", node.all_that_shows())
        self.assertEqual(self.all_names(), [])
