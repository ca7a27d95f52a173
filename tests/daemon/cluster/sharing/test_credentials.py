from mock_aws import AGENT_TOKEN, WEB_TOKEN, MockAws
from nodes import Job, SharingTest, wait_until


class Credentials(SharingTest):
    def setUp(self):
        super().setUp()
        self.aws = MockAws(self.stack)
        self.variables = self.aws.variables

    def file(self, name, text):
        (self.scratch / name).write_text(text)
        return str(self.scratch / name)

    def expect_to_outlive_its_keys(self, variables, renew=lambda: None):
        node = self.node(**variables)
        job = Job(node)
        job.builds(0)
        wait_until("the first entry is there", lambda: self.aws.count("lists") == 1)
        old_keys = set(self.aws.issued_keys)
        renew()
        self.aws.expired_keys = old_keys
        job.builds(1)
        node.notes = job.end()
        self.assertEqual((self.aws.count("entry"), node.figure("cluster_errors")), (2, 0))
        self.assertNotIn("sesame", node.all_that_shows())

    def test_the_shared_file(self):
        def write():
            lines = [f"{name.lower()} = {value}" for name, value in self.aws.new_key_variables().items()]
            other = ["[default]", "aws_access_key_id = wrong"]
            return self.file("credentials", "\r\n".join(["# comment", "[job]", *lines, *other]))

        self.expect_to_outlive_its_keys({"AWS_SHARED_CREDENTIALS_FILE": write(), "AWS_PROFILE": "job"}, write)

    def test_a_process(self):
        command = (
            f"curl -sH 'authorization: {AGENT_TOKEN}' {self.aws.url}/agent | sed 's/\"Token/\"SessionToken/'"
        )
        config = self.file("config", f"[profile job]\ncredential_process = {command}\n")
        self.expect_to_outlive_its_keys({"AWS_CONFIG_FILE": config, "AWS_PROFILE": "job"})

    def test_a_web_identity(self):
        token = self.file("token", WEB_TOKEN + "\n")
        self.expect_to_outlive_its_keys(
            {"AWS_WEB_IDENTITY_TOKEN_FILE": token, "AWS_ROLE_ARN": "arn:aws:iam::1:role/job"}
        )

    def agent(self):
        return {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.aws.url}/agent",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": self.file("token", AGENT_TOKEN),
        }

    def test_a_containers_agent(self):
        self.expect_to_outlive_its_keys(self.agent())

    def test_keys_are_read_again_when_their_time_is_nearly_up_and_not_before(self):
        self.node(**self.agent()).builds(0, 5)
        self.assertEqual(len(self.aws.issued_keys), 1)
        self.aws.life_seconds = 3
        job = Job(self.node(**self.agent()))
        numbers = iter(range(100, 100_000))
        wait_until("new keys are used", lambda: job.builds(next(numbers)) and len(self.aws.used_keys) > 2)

    def test_keys_in_the_environment_end_with_their_job_and_the_next_brings_its_own(self):
        node = self.node(**self.aws.new_key_variables())
        job = Job(node)
        job.builds(0)
        wait_until("the first entry is there", lambda: self.aws.count("lists") == 1)
        self.aws.expired_keys = set(self.aws.issued_keys)
        self.assertEqual(job.builds(1), 1)
        self.assertRegex(
            job.end(), "not sent .* 400 ExpiredToken. The credentials are wrong, or have expired"
        )
        self.assertNotIn("sesame", job.notes + node.all_that_shows())
        node.environment |= self.aws.new_key_variables()
        self.assertEqual(node.start("--cluster-timeout", "60s").builds(0, 2), 0)
        self.assertEqual(self.aws.count("entry"), 2)

    def test_a_source_that_fails_is_named(self):
        failing = self.file("config", "[default]\ncredential_process = echo sesame >&2; false\n")
        for variables, cause in (
            ({}, "set AWS_ACCESS_KEY_ID"),
            ({"AWS_ACCESS_KEY_ID": "key"}, "the environment does not give both"),
            ({"AWS_CONFIG_FILE": failing}, "the profile's credential_process has failed"),
            (
                {"AWS_WEB_IDENTITY_TOKEN_FILE": failing, "AWS_ROLE_ARN": "x"},
                "STS answers 400 InvalidIdentity",
            ),
            ({"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.aws.url}/agent"}, "AWS_CONTAINER.* answers 401"),
        ):
            node = self.node(**variables)
            self.assertEqual(node.builds(0), 1)
            self.assertRegex(node.notes, f"not sent .* no credentials for S3: {cause}")
            self.assertNotIn("sesame", node.all_that_shows())
        self.assertEqual(self.aws.used_keys, set())
