"""Nodes that carry a folder through the cluster, with "cachectl run --keep"."""

import contextlib
import shutil
import subprocess
import threading

from mock_aws import MockAws
from nodes import BUILD, SCOPE, SharingTest, wait_until

# The pack of the file "large" is the only value with more than this.
LARGE = 20_000
MAKE_LARGE = f"head -c {LARGE} /dev/urandom >large"


class KeepingTest(SharingTest):
    def setUp(self):
        super().setUp()
        self.kept = self.scratch / "kept"

    def start(self, node, script, *flags, **variables):
        script = f'mkdir -p "$0"; cd "$0"; {script}'
        command = [BUILD / "bin/cachectl", "run", "--keep", self.kept, *flags, "--", "sh", "-ec", script]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [*command, self.kept], env=node.environment | variables, text=True, **pipes
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def end(self, process):
        printed, self.notes = process.communicate()
        self.assertEqual(process.returncode, 0, self.notes)
        return printed.split()

    def from_empty(self, node, script="ls", **variables):
        shutil.rmtree(self.kept, ignore_errors=True)
        return self.end(self.start(node, script, **variables))


class InAFolder(KeepingTest):
    def setUp(self):
        super().setUp()
        self.root = self.scratch / "cluster"
        self.variables = {"KCACHE_CLUSTER": f"file://{self.root}"}

    def large_pack(self):
        [pack] = [path for path in self.root.glob("kcache/*/entry/*/*") if path.stat().st_size > LARGE]
        return pack

    def test_changes_and_deletions_reach_other_nodes_of_the_same_secret(self):
        first, second = self.node(), self.node()
        self.from_empty(first, "echo 1 >a; echo 2 >b; touch lock")
        self.assertEqual(self.from_empty(second, "ls; cat a; rm a; echo 3 >b"), ["a", "b", "1"])
        self.assertEqual(self.from_empty(first, "ls; cat b"), ["b", "3"])
        self.assertEqual(self.from_empty(first, KCACHE_SCOPE=SCOPE + "x"), [])

    def test_files_whose_pack_comes_late_stay_kept(self):
        self.from_empty(self.node(), MAKE_LARGE)
        pack = self.large_pack()
        late = pack.rename(self.scratch / "late")
        self.assertEqual(self.from_empty(self.node(), "ls; touch own"), [])
        self.assertIn("nothing was restored", self.notes)
        self.assertEqual(self.from_empty(self.node()), ["own"])
        late.rename(pack)
        self.assertEqual(self.from_empty(self.node(), "ls; rm large"), ["large", "own"])
        self.assertEqual(self.from_empty(self.node()), ["own"])

    def test_a_missing_file_does_not_bring_its_deleted_folder_back(self):
        self.from_empty(self.node(), f"mkdir model; cd model; {MAKE_LARGE}")
        self.large_pack().unlink()
        node = self.node()
        self.from_empty(node)
        self.from_empty(node, "rm -r model")
        self.assertEqual(self.from_empty(node), [])

    def test_a_node_that_still_has_its_folder_saves_again_what_has_expired(self):
        lasting = self.node()
        self.from_empty(lasting, MAKE_LARGE)
        own = self.kept.rename(self.scratch / "own")
        self.large_pack().unlink()
        self.assertEqual(self.from_empty(self.node()), [])
        self.kept.rmdir()
        own.rename(self.kept)
        self.end(self.start(lasting, "true"))
        self.assertEqual(self.from_empty(self.node()), ["large"])


class InABucket(KeepingTest):
    def setUp(self):
        super().setUp()
        self.aws = MockAws(self.stack)
        self.variables = self.aws.variables | self.aws.new_key_variables()

    def test_a_listing_waits_for_its_packs_so_a_killed_upload_leaves_the_earlier_files(self):
        self.from_empty(self.node(), "echo old >large")
        has_ended = threading.Event()
        self.stack.callback(has_ended.set)
        self.aws.fault = lambda request: len(request.body) > LARGE and has_ended.wait()
        node = self.node()
        self.from_empty(node, MAKE_LARGE, KCACHE_CLUSTER_WAIT="1s")
        self.assertIn("2 entries were not sent", self.notes)
        node.kill()
        self.assertEqual(self.from_empty(self.node(), "cat large"), ["old"])

    def test_a_listing_is_not_sent_without_a_refused_pack_and_a_later_save_sends_both(self):
        self.from_empty(self.node(), "echo old >large")
        self.aws.fault = lambda request: len(request.body) > LARGE and request.refuse(403, "QuotaExceeded")
        node = self.node()
        self.from_empty(node, MAKE_LARGE)
        self.assertRegex(self.notes, "2 entries were not sent .* It is full")
        self.assertEqual(self.from_empty(self.node(), "cat large"), ["old"])
        self.aws.fault = lambda request: False
        self.from_empty(node, "touch other")
        self.assertEqual(self.from_empty(self.node(), "ls; wc -c <large"), ["large", "other", str(LARGE)])

    def test_a_restore_that_one_rank_takes_back_is_no_deletion_for_another(self):
        aws = self.aws
        writer = self.node()
        self.from_empty(writer, MAKE_LARGE)
        self.from_empty(writer, "echo 1 >small")
        shutil.rmtree(self.kept)

        may_fail = threading.Event()
        self.stack.callback(may_fail.set)
        aws.fault = lambda request: (
            len(aws.objects.get(request.path) or b"") > LARGE
            and may_fail.wait()
            and request.refuse(403, "AccessDenied")
        )
        node = self.node()
        failing = self.start(node, "true")
        wait_until("one file is restored", (self.kept / "small").exists)
        other = self.start(node, "cat", "--keep-exclude", "large")
        # This is time for the other rank to see that file, unless it waits.
        with contextlib.suppress(subprocess.TimeoutExpired):
            other.wait(1)
        may_fail.set()
        self.end(failing)
        self.assertIn("nothing was restored", self.notes)
        self.end(other)
        aws.fault = lambda request: False
        self.assertEqual(self.from_empty(self.node()), ["large", "small"])
