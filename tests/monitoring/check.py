"""check.py BUILD: has Prometheus scrape two daemons that share a Redis, and checks the dashboard and alerts.

The daemon "busy" serves requests of every kind. The daemon "small" has a store in which no entry fits.
"""

import contextlib
import ctypes
import itertools
import json
import math
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import yaml

HERE = Path(__file__).resolve().parent
SHIPPED = HERE.parents[1] / "packaging/monitoring"
PATIENCE_SECONDS = 60


def require(condition, message):
    if not condition:
        sys.exit(f"error: {message}")


def wait_until_empty(what, faults):
    """Calls `faults` until it returns nothing, and fails with its last answer if that takes too long."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while found := faults():
        require(time.monotonic() < deadline, f"it is not true that {what}: {found}")
        time.sleep(0.1)
    print(f"ok: {what}", flush=True)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def read_rules():
    [group] = yaml.safe_load((SHIPPED / "alerts.yml").read_text())["groups"]
    return group["rules"]


def read_dashboard():
    return json.loads((SHIPPED / "dashboard.json").read_text())


class Site:
    """The servers, which all listen on loopback and keep their files in `scratch`. close() ends them."""

    def __init__(self, build, scratch):
        self.build = build
        self.scratch = scratch
        self.processes = {}
        self.ports = dict(zip(("redis", "prometheus", "busy", "small"), free_ports(4)))
        # These requests bypass any proxy that the environment names.
        self.http = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.key = scratch / "cluster.key"
        self.key.touch(mode=0o600)
        self.key.write_bytes(os.urandom(32))

    def start(self, name, *command):
        with open(self.scratch / f"{name}.log", "a") as log:
            self.processes[name] = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.scratch)

    def stop(self, name):
        process = self.processes.pop(name)
        process.terminate()
        process.wait(PATIENCE_SECONDS)

    def close(self):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def start_redis(self):
        self.start("redis", "redis-server", f"--port {self.ports['redis']}", "--bind 127.0.0.1", '--save ""')
        wait_until_empty("Redis answers", lambda: self.redis("PING").stderr)

    def redis(self, *command):
        command = ["redis-cli", "-h", "127.0.0.1", "-p", str(self.ports["redis"]), *command]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)

    def start_daemon(self, name, *flags):
        self.start(
            name,
            self.build / "bin/kcached",
            f"--socket={self.scratch / name}.sock",
            f"--store={self.scratch / name}",
            f"--metrics=127.0.0.1:{self.ports[name]}",
            f"--cluster=redis://127.0.0.1:{self.ports['redis']}",
            f"--cluster-key={self.key}",
            "--cluster-timeout=10s",
            "--pch=false",
            *flags,
        )
        wait_until_empty(f"the daemon {name} answers", lambda: self.cachectl(name, "status").stderr)

    def cachectl(self, daemon, *arguments, source=""):
        return subprocess.run(
            [self.build / "bin/cachectl", *arguments],
            env={"KCACHE_SOCKET": f"{self.scratch / daemon}.sock", "CUDA_HOME": os.environ["CUDA_HOME"]},
            input=source,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )

    def compile(self, daemon, source, expected):
        """`expected` is how the request is served, or the code of its error."""
        done = self.cachectl(daemon, "compile", "-", "--arch=sm_90", "--no-fallback", "--json", source=source)
        report = json.loads(done.stdout)
        outcome = report["error"]["code"] if "error" in report else report["served"]
        require(outcome == expected, f"a request should have ended as {expected}: {report}")

    def start_prometheus(self):
        # The only change to the rules is that an alert fires at once, and not after some minutes.
        rules = [{key: value for key, value in rule.items() if key != "for"} for rule in read_rules()]
        targets = [
            {"targets": [f"127.0.0.1:{self.ports[name]}"], "labels": {"instance": name}}
            for name in ("busy", "small")
        ]
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "250ms"},
            "rule_files": ["rules.yml"],
            "scrape_configs": [{"job_name": "kcache", "static_configs": targets}],
        }
        (self.scratch / "rules.yml").write_text(yaml.dump({"groups": [{"name": "kcache", "rules": rules}]}))
        (self.scratch / "prometheus.yml").write_text(yaml.dump(settings))
        self.start(
            "prometheus",
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=samples",
            f"--web.listen-address=127.0.0.1:{self.ports['prometheus']}",
        )
        wait_until_empty("Prometheus scrapes both daemons", self.scrape_fault)

    def scrape_fault(self):
        try:
            return self.differences({"sum(up)": 2})
        except OSError as error:
            return error

    def ask(self, path, **parameters):
        address = f"http://127.0.0.1:{self.ports['prometheus']}/api/v1/{path}"
        try:
            with self.http.open(f"{address}?{urllib.parse.urlencode(parameters)}", timeout=30) as answer:
                return json.load(answer)["data"]
        except urllib.error.HTTPError as error:
            require(error.code == 503, f"Prometheus refuses {parameters}: {error.read().decode()}")
            raise

    def values(self, query):
        """Leaves out NaN, which is what a quantile or a ratio of no requests gives."""
        numbers = [float(series["value"][1]) for series in self.ask("query", query=query)["result"]]
        return [number for number in numbers if math.isfinite(number)]

    def differences(self, expected):
        found = {query: self.values(query) for query in expected}
        return {query: values for query, values in found.items() if values != [expected[query]]}

    def expect_alerts(self, what, expected):
        """Waits until the alerts that fire are exactly those in `expected`, a set of (alert, daemon)."""

        def unexpected_or_missing():
            alerts = [alert for alert in self.ask("alerts")["alerts"] if alert["state"] == "firing"]
            for alert in alerts:
                text = " ".join(alert["annotations"].values())
                require("error expanding" not in text and "<no value>" not in text, f"a bad text: {text}")
            firing = {(alert["labels"]["alertname"], alert["labels"].get("instance")) for alert in alerts}
            return firing ^ expected

        wait_until_empty(what, unexpected_or_missing)


def kernel(number):
    return f"__global__ void fill(int* x) {{ *x = {number}; }}\n"


def slow_kernel(number):
    loop = f"#pragma unroll\nfor (int i = 0; i < 2000; ++i) *x = tan(*x + {number});"
    return f"__global__ void slow(double* x) {{\n{loop}\n}}\n"


def check_every_alert_has_a_rule_test():
    tests = {test["name"]: test for test in yaml.safe_load((HERE / "alerts_test.yml").read_text())["tests"]}
    for alert in (rule["alert"] for rule in read_rules() if "alert" in rule):
        require(alert in tests, f"alerts_test.yml has no test named {alert}")
        samples = [case["exp_samples"] for case in tests[alert]["promql_expr_test"]]
        require([] in samples and f'"{alert}"' in str(samples), f"{alert} must be tested firing and quiet")
    print("ok: every alert has a rule test, firing and quiet")


def check_layout():
    panels = read_dashboard()["panels"]
    require(len({panel["id"] for panel in panels}) == len(panels), "two panels have the same id")
    cells = []
    for place in (panel["gridPos"] for panel in panels):
        require(place["x"] + place["w"] <= 24, f"the panel at {place} is outside Grafana's 24 columns")
        columns, rows = range(place["x"], place["x"] + place["w"]), range(place["y"], place["y"] + place["h"])
        cells += itertools.product(columns, rows)
    require(len(set(cells)) == len(cells), "two panels overlap")
    print("ok: the panels fit the grid")


@contextlib.contextmanager
def frozen_but_for_its_web_server(pid):
    """No signal stops single threads, so this holds them as a debugger does."""
    seize, interrupt, detach, of_any_thread = 0x4206, 0x4207, 17, 0x40000000
    ptrace = ctypes.CDLL(None, use_errno=True).ptrace
    ptrace.argtypes = [ctypes.c_long] * 4
    with contextlib.ExitStack() as stack:
        for task in Path(f"/proc/{pid}/task").iterdir():
            thread = int(task.name)
            # A thread may have ended meanwhile.
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if (task / "comm").read_text().startswith("civetweb"):
                    continue
                if ptrace(seize, thread, 0, 0) != 0:
                    raise OSError(ctypes.get_errno(), "cannot trace the daemon")
                stack.callback(ptrace, detach, thread, 0, 0)
                ptrace(interrupt, thread, 0, 0)
                os.waitpid(thread, of_any_thread)
        yield


def check_a_stuck_daemon_says_so(site):
    def scrape_fault(answering):
        try:
            with site.http.open(f"http://127.0.0.1:{site.ports['busy']}/metrics", timeout=20) as answer:
                lines = answer.read().decode().splitlines()
        except OSError as error:
            return error
        return f"kcache_answering {answering}" not in lines and f"the scrape gives {lines[:3]}"

    # A thread may have been stopped with a lock that the scrape needs, so each try stops them anew.
    def fault_while_stuck():
        with frozen_but_for_its_web_server(site.processes["busy"].pid):
            return scrape_fault(0)

    wait_until_empty("a daemon whose event loop is stuck reports that", fault_while_stuck)
    wait_until_empty("it reports when the loop runs again", lambda: scrape_fault(1))


def serve_requests(site, numbers):
    for number in numbers:
        site.compile("busy", kernel(number), "compiled")
        for _ in range(3):
            site.compile("busy", kernel(number), "hit")


def check_counts(site):
    # A rate needs a sample from before the requests, and a user's series begin with their first request.
    for total in (1, 2):
        serve_requests(site, [total])
        expected = {
            'kcache_hits_total{instance="busy"}': 3 * total,
            'kcache_hit_latency_seconds_count{instance="busy"}': 3 * total,
            'kcache_misses_total{instance="busy"}': total,
            'kcache_compile_seconds_count{instance="busy"}': total,
            'kcache_queue_wait_seconds_count{instance="busy"}': total,
            'kcache_cluster_published_total{instance="busy"}': total,
            f'kcache_user_hits_total{{instance="busy", uid="{os.getuid()}"}}': 3 * total,
        }
        wait_until_empty("the metrics count the requests", lambda wanted=expected: site.differences(wanted))


def check_dashboard(site):
    dashboard = read_dashboard()
    [nodes] = [variable for variable in dashboard["templating"]["list"] if variable["name"] == "instance"]
    selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", nodes["query"]).groups()
    offered = site.ask(f"label/{label}/values", **{"match[]": selector})
    require(offered == ["busy", "small"], f"the dashboard offers the nodes {offered}")

    def queries_for(instance):
        for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
            query = target["expr"].replace("$instance", instance)
            yield query.replace("$__rate_interval", "5m").replace("$__range", "6h")

    for instance in (nodes["allValue"], "busy"):
        queries = list(queries_for(instance))
        wait_until_empty(
            f"all {len(queries)} queries of the dashboard return data for the nodes {instance}",
            lambda queries=queries: [query for query in queries if not site.values(query)],
        )
    unfiltered = [query for query in queries_for("absent") if site.values(query)]
    require(not unfiltered, f"these queries ignore the choice of a node: {unfiltered}")


def check_rules_name_real_metrics(site):
    names = {name for rule in read_rules() for name in re.findall(r"[\w:]*kcache_[\w:]+", rule["expr"])}
    wait_until_empty(
        f"all {len(names)} metrics in the rules exist",
        lambda: [name for name in names if not site.values(name)],
    )


def check_alerts_fire(site):
    site.expect_alerts("no alert fires while all is well", set())

    # The daemon has not seen this kernel, so it reads the values that the other one has published.
    for key in site.redis("KEYS", "kcache:*").stdout.split():
        if site.redis("TYPE", key).stdout.strip() == "string":
            site.redis("APPEND", key, "damage")
    site.compile("small", kernel(1), "compiled")
    firing = {("KcacheClusterRejects", "small"), ("KcacheNotStoring", "small")}
    site.expect_alerts("damage in Redis and a store without room raise their alerts", firing)

    for _ in range(12):
        site.compile("busy", kernel(1) + " " * 2048, "over_limit")
    firing.add(("KcacheManyDeclines", "busy"))
    site.expect_alerts("sources past a limit raise KcacheManyDeclines", firing)

    (site.scratch / "busy.toml").write_text('compile_timeout = "1ms"\n')
    site.processes["busy"].send_signal(signal.SIGHUP)
    log = site.scratch / "busy.log"
    wait_until_empty("the daemon has reloaded", lambda: "reloaded the settings" not in log.read_text())
    for number in range(100, 112):
        site.compile("busy", slow_kernel(number), "timed_out")
    firing.add(("KcacheManyErrors", "busy"))
    site.expect_alerts("compiles that time out raise KcacheManyErrors", firing)

    site.stop("small")
    firing.remove(("KcacheNotStoring", "small"))
    firing.add(("KcacheDown", "small"))
    site.expect_alerts("a stopped daemon raises KcacheDown", firing)

    site.stop("redis")
    site.compile("busy", slow_kernel(200), "timed_out")
    site.expect_alerts("a stopped Redis raises KcacheClusterDown", firing | {("KcacheClusterDown", "busy")})
    site.start_redis()
    site.expect_alerts("that alert ends when Redis is back", firing)

    [group] = site.ask("rules")["groups"]
    failed = [rule for rule in group["rules"] if rule["health"] != "ok"]
    require(not failed, f"Prometheus cannot evaluate these rules: {failed}")


def main():
    check_every_alert_has_a_rule_test()
    check_layout()
    # A test that is told to stop must still end its servers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("error: terminated"))
    with tempfile.TemporaryDirectory() as scratch:
        site = Site(Path(sys.argv[1]), Path(scratch))
        try:
            site.start_redis()
            (site.scratch / "busy.toml").touch()
            site.start_daemon("busy", f"--config={site.scratch}/busy.toml", "--max-source-size=1KiB")
            site.start_daemon("small", "--max-size=1KiB")
            check_a_stuck_daemon_says_so(site)
            site.start_prometheus()
            check_counts(site)
            check_dashboard(site)
            check_rules_name_real_metrics(site)
            check_alerts_fire(site)
        except BaseException:
            for log in site.scratch.glob("*.log"):
                print(f"--- {log.name}", *log.read_text().splitlines()[-15:], sep="\n", file=sys.stderr)
            raise
        finally:
            site.close()


if __name__ == "__main__":
    main()
