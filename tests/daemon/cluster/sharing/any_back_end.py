"""What holds for every back end. A test case that mixes this in can list, read and write its objects."""

import json
import sys

from nodes import SCOPE, Job, wait_until

# The arguments are a tile, and how many further results of the same name follow.
VARIANTS = """
import kcache, sys
for more in range(1 + int(sys.argv[2])):
    key = {"private tile": sys.argv[1], "number": str(more)}
    kcache.get_or_build("test", key, lambda: {"out": b""}, name="private" * 140, depends_on=[sys.argv[3]])
"""


class AnyBackEnd:
    def names(self, kind):
        return sorted(name for name in self.all_names() if f"/{kind}/" in name)

    def test_an_empty_node_builds_nothing_and_reads_ahead(self):
        first = self.node()
        self.assertEqual(first.builds(0, 70, flags=["--summary"]), 70)
        self.assertIn(f"sharing through {self.variables['KCACHE_CLUSTER']}\n", first.notes)
        self.assertIn("and sent 70", first.notes)
        self.assertEqual(self.names("lease"), [])

        second = self.node()
        job = Job(second)
        self.assertEqual(job.builds(0), 0)
        many = 40 * len(self.read(self.names("entry")[0]))
        wait_until("the node has read ahead", lambda: second.figure("cluster_read_bytes") > many)
        self.assertEqual(job.builds(1, 69), 0)
        job.end()
        figures = second.report("stats")
        self.assertEqual((figures["cluster_hits"], figures["cluster_published"]), (70, 0))
        self.assertGreaterEqual(figures["cluster_read_ahead"], 16)
        self.assertEqual(figures["cluster_errors"], 0)

        self.assertEqual(self.node(KCACHE_SCOPE=SCOPE + "x").builds(0), 1)
        shown = first.all_that_shows() + " ".join(self.all_names())
        for secret in (SCOPE, self.variables.get("AWS_SECRET_ACCESS_KEY", SCOPE)):
            self.assertNotIn(secret, shown)
        for name in self.names("entry")[:1] + self.names("lists")[:1] + self.names("next")[:1]:
            self.assertNotIn(b"private", name.encode() + self.read(name))
        self.assertEqual(second.report("purge", "--all", "--cluster")["removed_from_cluster"], 70)
        self.assertEqual(len(self.names("entry")), 1)

    def causes_on_empty_node(self, tile, more=0, **variables):
        job = [sys.executable, "-c", VARIANTS, tile, str(more), self.scratch / "config.h"]
        said = self.node(**variables).cachectl("--json", "run", "--summary", "--", *job).stderr
        return [cause["message"] for cause in json.loads(said[said.index("\n{") :])["miss_causes"]]

    def test_an_empty_node_says_why_it_has_missed_and_only_within_its_scope(self):
        nothing = ["nothing like it was on this node or in the cluster"]
        config = self.scratch / "config.h"
        config.write_text("1")
        self.assertEqual(self.causes_on_empty_node("32"), nothing)
        self.assertEqual(self.causes_on_empty_node("64"), ["the key's part private tile has other content"])
        config.write_text("22")
        self.assertEqual(self.causes_on_empty_node("32"), [f"{config} has changed"])
        self.assertEqual(self.causes_on_empty_node("16", KCACHE_SCOPE=SCOPE + "x"), nothing)
        self.assertEqual(len(self.names("family")), 2)
        for name in self.names("family"):
            self.assertNotIn(b"private", name.encode() + self.read(name))

    def test_nodes_that_miss_together_build_once_even_if_the_builder_dies(self):
        quick = ["--cluster-timeout", "12s", "--stall-timeout", "1h"]
        holder, *others = nodes = [self.node(*quick) for _ in range(4)]
        jobs = [Job(node) for node in nodes]
        gate = self.scratch / "gate"
        for number, dies in enumerate((False, True)):
            jobs[0].ask(number, gate=gate)
            wait_until("the build has begun", gate.exists)
            for job in jobs[1:]:
                job.ask(number)
            for node in others:
                wait_until("it waits", lambda node=node: "waiting" in node.cachectl("top", "--once").stdout)
            if dies:
                holder.kill()
            gate.unlink()
            self.assertEqual(jobs[0].built(), 1)
            self.assertEqual(sum(job.built() for job in jobs[1:]), 1 if dies else 0)

    def test_cut_swapped_and_forged_objects_are_misses_and_are_repaired(self):
        node = self.node()
        node.builds(1)
        [other] = self.names("entry")
        node.builds(2)
        [name] = set(self.names("entry")) - {other}
        for bad in (self.read(name)[:-1], self.read(other), b"forged", b""):
            node.cachectl("purge", "--all")
            self.write(name, bad)
            self.assertEqual(node.builds(2), 1)
            self.assertIn("damaged or forged", node.notes)
        self.assertEqual(self.node().builds(1, 2), 0)

    def test_a_node_publishes_what_it_had_once_that_is_used(self):
        node = self.unstarted_node()
        self.assertEqual(node.builds(0, 3, KCACHE_CLUSTER=""), 3)
        self.assertEqual(node.start("--cluster-timeout", "60s").builds(0, 2), 0)
        self.assertEqual(self.node().builds(0, 3), 1)

    def test_an_entry_of_any_size_is_shared_and_a_lost_part_is_a_miss(self):
        size = 33 << 20
        self.assertEqual(self.node().builds(0, size=size), 1)
        second = self.node()
        self.assertEqual(second.builds(0, size=size), 0)
        self.assertEqual(len(self.names("part")), 3)
        second.cachectl("purge", "--all")
        self.write(self.names("part")[0], b"cut")
        self.assertEqual(second.builds(0, size=size), 1)

    def test_doctor_tries_everything_and_leaves_nothing(self):
        checks = self.node().cluster_checks()
        for action in ("reading", "writing", "reservations", "removing"):
            self.assertIn(f"ok {action}: allowed", checks)
        self.assertEqual(self.all_names(), [])
