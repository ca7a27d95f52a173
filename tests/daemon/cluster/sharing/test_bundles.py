"""Personal daemons that start warm from a bundle, with nothing set beforehand."""

import os
import shutil
import sys

from nodes import SCOPE, SharingTest

NO_SECRET = {"KCACHE_SCOPE": ""}
OTHER_SECRET = {"KCACHE_SCOPE": SCOPE + "-of-another"}


class BundleTest(SharingTest):
    def export(self, node, *filters, **variables):
        self.bundle = self.scratch / "warm.bundle"
        return node.report("export", self.bundle, *filters, **variables)["entries"]

    def served_node(self, **variables):
        return self.unstarted_node(KCACHE_BUNDLES=str(self.bundle), **variables)

    def bundle_checks(self, node, **variables):
        checks = node.report("doctor", KCACHE_DISABLE="1", **variables)["checks"]
        return [f"{one['status']} {one['detail']}" for one in checks if one["name"] == "bundle"]


class SuppliedResults(BundleTest):
    def test_the_exporters_own_need_no_secret_and_the_others_need_theirs(self):
        exporter = self.unstarted_node()
        exporter.builds(0)
        exporter.builds(1, **NO_SECRET)
        exporter.builds(2, **OTHER_SECRET)
        self.assertEqual(self.export(exporter), 3)
        self.assertNotIn(SCOPE.encode(), self.bundle.read_bytes())

        node = self.served_node(**NO_SECRET)
        self.assertEqual(node.builds(0, 2), 0)
        self.assertEqual(node.notes, "")
        self.assertEqual(node.builds(0, 3, **OTHER_SECRET), 0)
        self.assertEqual(node.builds(2), 1)
        self.assertEqual(node.builds(0, flags=["--refresh"]), 1)

    def test_an_open_scope_gives_what_the_bundle_holds_and_not_what_is_supplied_in_it_later(self):
        def get(node, code, *flags, **variables):
            script = f"import kcache; print(kcache.get_or_build('test', 'key', lambda: {{'a': b'{code}'}}))"
            return node.cachectl("run", *flags, "--", sys.executable, "-c", script, **variables).stdout

        exporter = self.unstarted_node()
        get(exporter, "exported")
        self.export(exporter)
        node = self.served_node()
        get(node, "later", "--refresh")
        self.assertIn("later", get(node, "unused"))
        self.assertIn("exported", get(node, "unused", **OTHER_SECRET))

    def test_a_daemon_that_wants_secrets_opens_no_scope_and_doctor_tells_the_truth(self):
        exporter = self.unstarted_node()
        exporter.builds(0)
        self.export(exporter)
        (self.scratch / "config").write_text("")
        node = self.served_node().start("--config", self.scratch / "config")
        self.assertEqual(self.bundle_checks(node), [f"ok {self.bundle} has 1 entry"])
        self.assertEqual(node.builds(0), 0)
        self.assertRegex(self.bundle_checks(node, **OTHER_SECRET)[0], "^warning .* under another secret")
        self.assertEqual(node.builds(0, **OTHER_SECRET), 1)

    def test_doctor_starts_the_daemon_and_names_a_bundle_that_is_not_served(self):
        exporter = self.unstarted_node()
        exporter.builds(0)
        self.export(exporter)
        self.assertEqual(self.bundle_checks(self.served_node(**NO_SECRET)), [f"ok {self.bundle} has 1 entry"])
        [check] = self.bundle_checks(exporter, KCACHE_BUNDLES=str(self.bundle))
        self.assertRegex(check, "^problem .* is not served")

    def test_a_kept_folder_comes_along(self):
        kept = self.scratch / "kept"
        run = ["run", "--keep", kept, "--", "sh", "-c"]
        exporter = self.unstarted_node()
        exporter.cachectl(*run, f"mkdir {kept}; echo tuned >{kept}/file")
        self.export(exporter)
        shutil.rmtree(kept)
        self.assertEqual(self.served_node(**NO_SECRET).cachectl(*run, f"cat {kept}/file").stdout, "tuned\n")

    def test_list_merges_the_store_with_the_bundle_and_explain_finds_the_exporters_entry(self):
        exporter = self.unstarted_node()
        exporter.builds(0, 20)
        self.export(exporter)
        node = self.served_node(**NO_SECRET)
        node.builds(20, 1)
        [own] = [entry for entry in node.report("list")["entries"] if not entry["bundle"]]
        self.assertEqual(node.report("explain", own["key"])["nearest"]["bundle"], str(self.bundle))
        node.builds(21, 19)
        node.report("import", self.bundle)
        keys = [entry["key"] for entry in node.report("list")["entries"]]
        self.assertEqual((len(keys), len(set(keys))), (40, 40))


class CompiledEntries(BundleTest):
    def setUp(self):
        super().setUp()
        self.variables = {"CUDA_HOME": os.environ.get("CUDA_HOME", "/usr/local/cuda")}
        self.exporter = self.unstarted_node()
        self.first = self.compile(self.exporter, "first", "none")["key"]

    def compile(self, node, name, driver, arch="90"):
        source = self.scratch / f"{name}.cu"
        source.write_text(f"__global__ void {name}(int* x) {{ *x = 1; }}")
        flags = ["--arch", arch, "--driver", driver, "--no-fallback", "-o", self.scratch / "out"]
        return node.report("compile", source, *flags)

    def test_they_serve_any_driver_whether_served_or_imported(self):
        self.compile(self.exporter, "second", "12.8")
        self.export(self.exporter)
        served = self.served_node()
        for driver in ("13.0", "any"):
            for name in ("first", "second"):
                self.assertEqual(self.compile(served, name, driver)["served"], "hit")
        self.assertEqual(self.bundle_checks(served), [f"ok {self.bundle} has 2 entries"])

        self.assertEqual(self.exporter.report("purge", "--stale", "--driver", "13.0")["entries"], 1)
        self.assertEqual(self.exporter.report("import", self.bundle)["cannot_hit"], [])
        self.exporter.stop()
        self.assertEqual(self.compile(self.exporter, "second", "13.0")["served"], "hit")
        self.assertEqual(self.exporter.report("purge", "--stale", "--driver", "13.0")["entries"], 0)

    def test_export_takes_the_filters_of_purge(self):
        self.compile(self.exporter, "second", "none")
        self.exporter.builds(0, 3)
        for filters, count in [
            ([], 5),
            ([self.first[:12]], 1),
            (["--tool", "nvrtc"], 2),
            (["--tool", "nvrtc", "--name", "seco"], 1),
            (["--arch", "80"], 3),
            (["--toolkit", "9.9"], 0),
            (["--user", "4321"], 0),
            (["--older-than", "1d"], 0),
        ]:
            self.assertEqual(self.export(self.exporter, *filters), count, filters)
        self.assertIn("no entry of yours", self.exporter.cachectl("export", self.bundle, "0" * 64).stderr)

    def test_list_show_and_explain_see_them_and_purge_says_where_they_are(self):
        self.export(self.exporter)
        node = self.served_node().start()
        [entry] = node.report("list")["entries"]
        self.assertEqual((entry["kernel_names"], entry["bundle"]), (["first"], str(self.bundle)))
        self.assertEqual(node.report("show", self.first)["kernels"][0]["demangled"], "first(int*)")
        self.assertIsNone(node.report("explain", self.first)["nearest"])
        self.assertIn(f"is served from {self.bundle}", node.cachectl("purge", self.first).stderr)

        other = self.compile(node, "first", "13.0", arch="80")["key"]
        explained = node.report("explain", other)
        self.assertEqual(explained["nearest"]["key"], self.first)
        self.assertEqual([one["what"] for one in explained["differences"]], ["architecture"])
