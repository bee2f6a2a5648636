"""The run time of a coding agent's hook, from the start of its shell to its exit, against `python -c pass`."""

import json
import subprocess
import sys

import certifi

from bench import contenders, report
from harness.hook_process import Hook
from harness.tls_proxy import start_tls_proxy

ROUND_COUNT = 15
RUNS_PER_ROUND = 5


def measure_process(argv, event=None, expected_output=b"", **environment):
    def run_process():
        process = subprocess.run(
            argv, input=json.dumps(event).encode(), env=environment, capture_output=True, check=True, timeout=60
        )
        assert expected_output in process.stdout

    async def measure():
        return report.measure_median_ms(run_process, RUNS_PER_ROUND)

    return measure


async def measure_hook(_driver, directory):
    with (
        contenders.start_sayso(directory / "hook") as server,
        start_tls_proxy(directory / "hook-nginx", server.instance.url) as (https_url, certificate_path),
    ):
        bundle_path = directory / "hook-bundle.pem"  # As large as the bundle that a public server is verified with.
        bundle_path.write_text(certifi.contents() + certificate_path.read_text())
        https_hook = Hook("claude-code", directory / "hook-nginx", https_url, server.key)
        server.accept_all()
        hook = Hook("claude-code", directory, server.instance.url, server.key)
        python_ms, accepted_ms, https_ms, skipped_ms = await report.run_alternating(
            ROUND_COUNT,
            measure_process([sys.executable, "-c", "pass"]),
            measure_process(hook.argv, hook.build_event({"command": "git status"}), b'"allow"'),
            measure_process(
                https_hook.argv, hook.build_event({"command": "git status"}), b'"allow"', SSL_CERT_FILE=str(bundle_path)
            ),
            measure_process(hook.argv, hook.build_event({"file_path": "README.md"}, "Read")),
        )
    return [
        report.Target(
            "Hook for a call that a rule accepts, ms, against `python -c pass`", python_ms, accepted_ms, at_most=4
        ),
        report.Target("Hook for that call over HTTPS, through nginx, ms", python_ms, https_ms, at_most=4),
        report.Target("Hook for a read-only tool, ms", python_ms, skipped_ms, at_most=4),
    ]
