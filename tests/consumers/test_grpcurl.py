"""examples/grpcurl, and the commands in docs/api.md."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def shell(environment, *arguments):
    return subprocess.run(["sh", *arguments], env=environment, capture_output=True, text=True, timeout=60)


def test_the_tour_takes_a_run_from_start_to_end(environment):
    done = shell(environment, ROOT / "examples" / "grpcurl" / "tour.sh")

    assert done.returncode == 0, done.stderr
    assert re.findall(r'"type": "run\.(\w+)"', done.stdout) == ["started", "completed"]
    assert re.search(r'Get its result.*"shop/.*RUN_STATUS_COMPLETED', done.stdout, re.DOTALL)


def test_the_manuals_commands_work_by_reflection(environment):
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs" / "api.md").read_text(), re.DOTALL)[1]
    done = shell(environment, "-ec", script.replace("127.0.0.1:7470", environment["FLOWKEEL_ADDRESS"]))

    assert done.returncode == 0, done.stderr
    for shown in ("flowkeel.v1.WorkerService", "string idempotency_key", '"tenant": "shop"'):
        assert shown in done.stdout


def test_a_refusal_shows_its_stable_code(environment):
    call = """grpcurl -plaintext -H "authorization: Bearer $FLOWKEEL_API_KEY" -d '{"workflowId": "absent"}' \
        "$FLOWKEEL_ADDRESS" flowkeel.v1.RunService/CreateRun"""
    done = shell(environment, "-c", call)

    assert "Code: NotFound" in done.stderr
    assert '"reason": "not_found"' in done.stderr
