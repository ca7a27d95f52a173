import os
import stat

from any_back_end import AnyBackEnd
from nodes import SCOPE, Job, SharingTest


class FolderTest(SharingTest):
    def setUp(self):
        super().setUp()
        self.root = self.scratch / "shared folder"
        self.variables = {"KCACHE_CLUSTER": f"file://{self.root}"}

    def all_names(self):
        return [str(path) for path in self.root.rglob("*") if path.is_file()]


class Folder(AnyBackEnd, FolderTest):
    def read(self, name):
        return (self.root / name).read_bytes()

    def write(self, name, content):
        (self.root / name).write_bytes(content)

    def test_it_keeps_to_its_bound_and_to_what_is_used_and_spares_other_files(self):
        bound = ["--cluster-max-size", "1M"]
        (self.root / "kcache/a/b/c").mkdir(parents=True)
        strangers = [self.root / "notes", self.root / "kcache/a/b/c/notes"]
        draft = self.root / f"kcache/a/b/c/{'0' * 62}.0123456789ab"
        for path in (*strangers, draft):
            path.write_text("")
        node = self.node(*bound)
        node.builds(0, 10, size=60_000)
        for name in self.all_names():
            os.utime(name, (1, 1))
        self.assertEqual(self.node(*bound).builds(5, size=60_000), 0)
        node.builds(100, 10, size=60_000)
        self.assertLess(sum(map(os.path.getsize, self.all_names())), 1.1 * 2**20)
        self.assertEqual([path.exists() for path in (*strangers, draft)], [True, True, False])
        later = self.node()
        self.assertEqual(later.builds(5, size=60_000) + later.builds(100, 10, size=60_000), 0)

        node.builds(200, size=600_000)
        self.assertRegex(node.notes, "1 entry was not sent .* more than half of cluster-max-size")
        self.assertEqual(node.figure("cluster_errors"), 0)

    def test_a_family_is_bounded_and_a_large_job_does_not_push_out_the_one_before(self):
        self.causes_on_empty_node("32")
        self.assertNotIn("nothing like it", str(self.causes_on_empty_node("64", more=200)))
        [family] = self.names("family")
        self.assertLess(200 << 10, len(self.read(family)))
        self.assertLess(len(self.read(family)), 257 << 10)

    def test_its_files_have_the_permissions_of_the_root(self):
        self.root.mkdir()
        self.root.chmod(0o2770)
        self.addCleanup(os.umask, os.umask(0o077))
        self.node().builds(0, 2)
        modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in self.root.rglob("*")}
        self.assertEqual(modes, {(True, 0o2770), (False, 0o660)})

    def test_a_pipe_or_a_link_in_place_of_an_entry_is_a_miss_and_is_not_followed(self):
        node = self.node()
        node.builds(0)
        [name] = self.names("entry")
        target = self.scratch / "target"
        target.write_text("mine")
        for make in (os.mkfifo, lambda path: os.symlink(target, path)):
            node.cachectl("purge", "--all")
            os.remove(name)
            make(name)
            self.assertEqual(node.builds(0), 1)
        self.assertEqual(target.read_text(), "mine")

    def test_one_that_cannot_be_used_costs_no_job(self):
        self.root.write_text("")
        node = self.node()
        self.assertEqual(node.builds(0, 2), 2)
        self.assertRegex(node.notes, "2 entries were not sent .*: cannot open the folder")
        self.assertIn("problem cannot open the folder", node.cluster_checks())


class PersonalDaemon(FolderTest):
    def test_two_variables_are_enough(self):
        self.assertEqual([self.unstarted_node().builds(0, 2) for _ in range(2)], [2, 0])

    def test_without_a_secret_or_with_a_bad_url_the_job_runs_and_nothing_is_shared(self):
        node = self.unstarted_node()
        for variables, cause in (
            ({"KCACHE_SCOPE": ""}, "there is no secret"),
            ({"KCACHE_CLUSTER": "file://relative"}, "by its whole path"),
            ({"KCACHE_CLUSTER": "s3:///prefix"}, "like s3://BUCKET/PREFIX"),
            ({"KCACHE_CLUSTER": "s3://key:sesame@bucket"}, "must not have a password"),
        ):
            node.builds(0, **variables)
            self.assertRegex(node.notes, f"nothing is shared .*{cause}")
            self.assertNotIn("sesame", node.notes)
            self.assertEqual(node.builds(0, **variables), 0)
        self.assertFalse(self.root.exists())

    def test_a_later_job_never_uses_the_cluster_of_an_earlier_one(self):
        node = self.unstarted_node()
        node.builds(0)
        first_names = self.all_names()
        other = self.scratch / "other"
        self.assertEqual(node.builds(0, 2, KCACHE_CLUSTER=f"file://{other}"), 1)
        self.assertIn(f"sharing through file://{other}", node.notes)
        self.assertEqual(node.builds(0, 3, KCACHE_CLUSTER=""), 1)
        self.assertEqual(node.notes, "")
        self.assertEqual(self.all_names(), first_names)
        node.builds(0, KCACHE_SCOPE=SCOPE + "x")
        self.assertEqual(len(list((self.root / "kcache").iterdir())), 2)

    def test_jobs_with_different_clusters_run_side_by_side(self):
        node = self.unstarted_node()
        running = Job(node)
        running.builds(0)
        daemon = node.report("status")["pid"]
        other = {"KCACHE_CLUSTER": f"file://{self.scratch}/other"}
        self.assertEqual([node.builds(1, **other), node.builds(1, **other)], [1, 0])
        self.assertEqual(running.builds(2), 1)
        running.end()
        self.assertEqual(node.report("status")["pid"], daemon)
        later = self.node()
        self.assertEqual([later.builds(number) for number in range(3)], [0, 1, 0])
