import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import typer
import yaml

from codecdetect_core import storage
from codecdetect_core.storage.s3_client import client
from codecdetect_jobs.cli import app
from codecdetect_jobs.inputs import Listing
from codecdetect_jobs.runner import run_step
from tests.runner.steps import Lines

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"
IN_IMAGE = "/opt/codecdetect/"
# The permission that each S3 operation takes, where it has another name.
ACTIONS = {
    "HeadObject": "GetObject",
    "ListObjectsV2": "ListBucket",
    "ListMultipartUploads": "ListBucketMultipartUploads",
    **dict.fromkeys(("CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload"), "PutObject"),
}


def values_of(keys, node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield from [value] if key in keys else values_of(keys, value)


def job_commands():
    for path in sorted(INFRA.rglob("*.yaml")):
        for command in values_of({"command", "args", "entrypoint"}, list(yaml.safe_load_all(path.read_text()))):
            line = command if isinstance(command, str) else shlex.join(command)
            if found := re.search(r"(?:\bcodecdetect|submit\.py) ((?:classify|tune) [^']+)", line):
                yield path.name, shlex.split(found[1])


def test_every_job_is_found():
    jobs = [(name, arguments[0]) for name, arguments in job_commands()]
    assert jobs == [
        ("compose.yaml", "classify"),
        ("compose.yaml", "tune"),
        ("gpu-sweep.yaml", "tune"),
        ("nightly-classify.yaml", "classify"),
    ]


@pytest.mark.parametrize(("file", "arguments"), list(job_commands()))
def test_commands_parse_with_the_real_command_line(file, arguments):
    name, *rest = [argument.replace(IN_IMAGE, f"{ROOT}/") for argument in arguments]
    parsed = typer.main.get_command(app).commands[name].make_context(name, list(rest))
    assert parsed.params["output"].startswith("s3://results/")
    assert all(Path(argument).exists() for argument in rest if argument.startswith(str(ROOT)))


def test_compose_opens_ports_on_loopback_only_and_holds_no_secret():
    compose = yaml.safe_load((INFRA / "compose.yaml").read_text())
    ports = [port for listed in values_of({"ports"}, compose) for port in listed]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)
    assert all(secret.startswith("${") for secret in values_of({"AWS_SECRET_ACCESS_KEY"}, compose))


def test_the_entrypoint_hands_an_executor_its_settings(tmp_path):
    (tmp_path / "java").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "java").chmod(0o755)
    names = ["APPLICATION_ID", "DRIVER_URL", "RESOURCE_PROFILE_ID", "HOME"]
    names += [f"EXECUTOR_{name}" for name in ("ID", "CORES", "MEMORY", "POD_NAME", "POD_IP")]
    variables = {f"SPARK_{name}": name for name in names} | {f"SPARK_JAVA_OPT_{n}": f"-Da={n} b" for n in range(11)}
    variables["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    arguments = subprocess.check_output([INFRA / "entrypoint.sh", "executor"], env=variables, text=True).splitlines()
    assert arguments[3:14] == [f"-Da={n} b" for n in range(11)]
    assert arguments[arguments.index("--driver-url") + 1] == "DRIVER_URL"
    assert subprocess.check_output([INFRA / "entrypoint.sh", "echo", "a b"]) == b"a b\n"


def test_the_policy_grants_what_a_run_does_and_no_more(s3_client):
    for bucket in ("calls", "results"):
        s3_client.create_bucket(Bucket=bucket)
    storage.write_bytes("s3://calls/a", b"1")
    s3_client.create_multipart_upload(Bucket="results", Key="lines/left-by-a-dead-run")
    used = set()

    def note(params, model, **_):
        resource = f"arn:aws:s3:::{params['Bucket']}" + ("/*" if "Key" in params else "")
        used.add((f"s3:{ACTIONS.get(model.name, model.name)}", resource))

    client().meta.events.register("provide-client-params.s3", note)
    try:
        for _ in range(2):
            run_step(Lines(), Listing().of_inputs(["s3://calls", "s3://calls/a"]), "s3://results/lines", overwrite=True)
    finally:
        client().meta.events.unregister("provide-client-params.s3", note)
    statements = json.loads((INFRA / "s3-policy.json").read_text())["Statement"]
    assert used == {(action, statement["Resource"]) for statement in statements for action in statement["Action"]}
