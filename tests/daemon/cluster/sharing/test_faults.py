import json
import os
import pty
import signal
import subprocess
import sys
import threading

from mock_aws import MockAws
from nodes import BUILD, HERE, NOWHERE, Job, SharingTest, wait_until


class Faults(SharingTest):
    def setUp(self):
        super().setUp()
        self.aws = MockAws(self.stack)
        self.variables = self.aws.variables | self.aws.new_key_variables()

    def hold(self, is_held):
        """Leaves those requests unanswered. Returns an event that is set once one has come."""
        has_come, has_ended = threading.Event(), threading.Event()
        self.aws.fault = lambda request: is_held(request) and (has_come.set() or has_ended.wait())
        self.stack.callback(has_ended.set)
        return has_come

    def test_throttling_and_cut_answers_are_tried_again(self):
        for number, fail in enumerate(
            (
                lambda request: request.refuse(503, "SlowDown"),
                lambda request: request.answer(200, b"cut", (), 9),
            )
        ):
            seen = set()

            def fail_first(request, fail=fail, seen=seen):
                which = (request.command, request.path)
                return which not in seen and (seen.add(which) or fail(request))

            self.aws.fault = fail_first
            self.assertEqual(self.node().builds(number), 1)
            seen.clear()
            node = self.node()
            self.assertEqual((node.builds(number), node.figure("cluster_errors")), (0, 0))

    def test_one_request_that_stalls_is_repeated_and_does_not_count_as_an_outage(self):
        self.node().builds(0)
        stalled = threading.Lock()
        has_come = self.hold(lambda request: "/entry/" in request.path and stalled.acquire(blocking=False))
        node = self.node("--cluster-timeout", "5s")
        self.assertEqual((node.builds(0), node.figure("cluster_errors"), has_come.is_set()), (0, 0, True))

    def test_what_has_just_been_fetched_is_not_asked_about_again(self):
        self.node().builds(0, 5)
        asked = []
        self.aws.fault = lambda request: "/entry/" in request.path and asked.append(request.headers["range"])
        self.assertEqual(self.node().builds(0, 5), 0)
        self.assertEqual(set(asked), {None})

    def test_the_summarys_json_says_what_happened(self):
        self.node().builds(0, 2)
        self.aws.objects[next(name for name in self.aws.objects if "/entry/" in name)] = b"forged"
        self.aws.fault = lambda request: request.command == "PUT" and request.refuse(403, "QuotaExceeded")
        node = self.node()
        self.assertEqual(node.builds(0, 2, flags=["--summary", "--json"]), 1)
        cluster = json.loads(node.notes[node.notes.index("\n{") :])["cluster"]
        self.assertEqual(
            [cluster[name] for name in ("url", "fetched", "sent", "unsent")], ["s3://kernels", 1, 0, 1]
        )
        self.assertIn("It is full", cluster["trouble"])
        self.assertGreater(min(cluster["rejected"], cluster["failed_calls"]), 0)

    def test_a_long_upload_shows_its_progress_on_a_terminal(self):
        is_shown = threading.Event()
        self.stack.callback(is_shown.set)
        self.aws.fault = (
            lambda request: bool(request.body) and "/entry/" in request.path and not is_shown.wait()
        )
        screen, terminal = pty.openpty()
        self.stack.callback(os.close, screen)
        command = [BUILD / "bin/cachectl", "run", "--", sys.executable, HERE / "job.py"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": terminal}
        with subprocess.Popen(command, env=self.node().environment, **pipes) as job:
            os.close(terminal)
            job.stdin.write(b"0 1 100\n")
            job.stdin.close()
            shown = b""
            while b"sending to s3://kernels: 1 entry left" not in shown:
                shown += os.read(screen, 4096)
            is_shown.set()

    def test_what_was_built_during_an_outage_is_sent_afterwards(self):
        node = self.node()
        job = Job(node)
        self.aws.fault = lambda request: request.refuse(503, "SlowDown")
        self.assertEqual(job.builds(0, 3), 3)
        self.assertFalse(node.report("status")["cluster"]["up"])
        self.aws.fault = lambda request: False
        wait_until("the entries are there", lambda: self.aws.count("lists") == 3)
        self.assertRegex(job.end(), "failed: .*503 SlowDown")
        self.assertEqual(self.node().builds(0, 3), 0)

    def test_a_silent_or_absent_server_costs_no_job(self):
        self.hold(lambda request: True)
        for variables, cause in ({}, "answer"), ({"AWS_ENDPOINT_URL": NOWHERE}, "connect"):
            node = self.node("--cluster-timeout", "200ms", **variables)
            wait_until("the probe has failed", lambda node=node: "127.0.0.1" in node.cluster_checks())
            self.assertEqual([node.builds(0, 2), node.builds(0, 2)], [2, 0])
            self.assertRegex(node.notes, f"2 entries were not sent .*(Timeout|{cause})")

    def test_a_full_bucket_is_still_read_and_gets_the_rest_from_a_later_job(self):
        self.node().builds(0)
        self.aws.fault = lambda request: request.command == "PUT" and request.refuse(403, "QuotaExceeded")
        node = self.node()
        self.assertEqual(node.builds(0, 2), 1)
        self.assertRegex(node.notes, "1 entry was not sent .* It is full")
        self.aws.fault = lambda request: False
        wait_until("it is sent", lambda: node.builds(0, 2) == 0 and self.aws.count("entry") == 2)

    def test_without_the_right_to_list_entries_are_shared_and_the_refusals_are_told(self):
        self.aws.fault = lambda request: (
            request.command == "GET"
            and not self.aws.objects.get(request.path)
            and request.refuse(403, "AccessDenied")
        )
        node = self.node()
        self.assertEqual(node.builds(0, 2), 2)
        self.assertRegex(node.notes, "calls to s3://kernels failed: .* s3:ListBucket")
        self.assertRegex(node.cluster_checks(), "problem reading: .* s3:ListBucket")
        self.assertEqual(self.node().builds(0, 2), 0)

    def test_a_server_without_conditional_writes_shares_all_the_same(self):
        self.aws.fault = lambda request: (
            ("if-match" in request.headers or "if-none-match" in request.headers)
            and request.refuse(501, "NotImplemented")
        )
        node = self.node()
        self.assertEqual([node.builds(0, 2), self.node().builds(0, 2)], [2, 0])
        self.assertIn("warning reservations: the server has no conditional writes", node.cluster_checks())

    def test_a_node_that_keeps_losing_to_others_does_not_overwrite_their_list(self):
        are_conditional = []

        def let_another_win(request):
            if request.command != "PUT" or "/lists/" not in request.path:
                return False
            are_conditional.append("if-match" in request.headers or "if-none-match" in request.headers)
            if len(are_conditional) < 14:
                self.aws.objects[request.path] = b"x" * len(are_conditional)
            return False

        self.aws.fault = let_another_win
        self.assertEqual([self.node().builds(0), self.node().builds(0)], [1, 0])
        self.assertEqual(are_conditional, [True] * 14)

    def test_a_redirection_is_not_followed(self):
        moved = [("Location", f"{self.aws.url}/elsewhere"), ("x-amz-bucket-region", "us-west-2")]
        paths = []
        self.aws.fault = lambda request: paths.append(request.path) or request.answer(301, b"", moved)
        self.assertIn("Set AWS_REGION to us-west-2", self.node().cluster_checks())
        self.assertNotIn("/elsewhere", paths)

    def test_run_waits_for_its_uploads_until_its_time_is_up_or_a_signal_comes(self):
        node = self.node()
        has_come = self.hold(lambda request: request.command == "PUT" and "/entry/" in request.path)
        node.builds(0, KCACHE_CLUSTER_WAIT="100ms")
        self.assertRegex(node.notes, "1 entry was not sent .* KCACHE_CLUSTER_WAIT is 100ms")
        wait_until("the upload has begun", has_come.is_set)

        job = Job(node, KCACHE_CLUSTER_WAIT="1h")
        job.builds(1)
        children = f"/proc/{job.process.pid}/task/{job.process.pid}/children"
        job.process.stdin.close()
        job.process.stdin = None

        def has_no_child():
            with open(children) as file:
                return not file.read()

        wait_until("the command has ended", has_no_child)
        job.process.send_signal(signal.SIGTERM)
        self.assertIn("2 entries were not sent", job.end())
        node.kill()

    def test_a_container_that_is_killed_during_an_upload_leaves_a_miss(self):
        node = self.node("--cluster-timeout", "5s")
        has_come = self.hold(lambda request: request.command == "PUT" and "/lists/" in request.path)
        Job(node).builds(0)
        wait_until("half of the entry is there", has_come.is_set)
        node.kill()
        self.aws.fault = lambda request: False
        self.assertEqual([self.node().builds(0), self.node().builds(0)], [1, 0])

    def test_a_wrong_guess_costs_one_trail_and_delays_no_request(self):
        job = Job(self.node())
        job.builds(0)
        wait_until("the first entry is sent", lambda: self.aws.count("entry") == 1)
        first = next(name for name in list(self.aws.objects) if "/entry/" in name)
        job.builds(1, 149)
        job.end()
        node = self.node()
        job = Job(node)
        asked = []
        self.aws.fault = lambda request: "/entry/" in request.path and asked.append(request.path)
        job.builds(0)
        wait_until("the first trail is read", lambda: len(set(asked)) >= 65)
        job.end()
        self.assertEqual(len(set(asked)), 65)

        # The guesses now hang, while an entry beyond them is wanted.
        guessed = set(asked) - {first}
        has_come = self.hold(lambda request: request.path in guessed)
        node = self.node()
        job = Job(node)
        job.builds(0)
        wait_until("a guess hangs", has_come.is_set)
        self.assertEqual(job.builds(149), 0)
        self.assertEqual(node.figure("cluster_errors"), 0)
        node.kill()
