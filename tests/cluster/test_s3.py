"""Dask's own commands, on hosts of their own where that can be had, fitting data from a real S3 server."""

import json
import os
import shutil
import subprocess
import sys
import uuid
import zipfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from cases import make_table
from nights import assert_same_fit, free_ports, states, until

import fitonce

pytestmark = pytest.mark.skipif(
    not shutil.which("weed"), reason="needs SeaweedFS's `weed` on the PATH, as an S3 server"
)

KEY, SECRET = "dummy-access-key", "dummy-secret-of-the-test"
FORMULA, OPTIONS = "y ~ x*b + a", {"family": "binomial", "keep_rows": 1000}
UPLOAD = """
import s3fs, sys
s3 = s3fs.S3FileSystem()
s3.exists("bucket") or s3.mkdir("bucket")
s3.put(sys.argv[1], "bucket/", recursive=True)
"""


@pytest.fixture
def hosts():
    """By role: the words that run a command on its host, and its address. The hosts have no route to any other."""
    roles = ("client", "scheduler", "worker1", "worker2")
    names = {role: f"fitonce-{uuid.uuid4().hex[:8]}" for role in roles}

    def ip(*words):
        subprocess.run(["ip", *words], check=True, capture_output=True)

    with ExitStack() as stack:
        try:
            hub = names["client"]
            for number, name in enumerate(names.values(), start=1):
                ip("netns", "add", name)
                stack.callback(ip, "netns", "del", name)
                ip("-n", name, "link", "set", "lo", "up")
                if name == hub:
                    ip("-n", hub, "link", "add", "net", "type", "bridge")
                else:
                    ip("-n", hub, "link", "add", f"port{number}", "type", "veth", "peer", "name", "net", "netns", name)
                    ip("-n", hub, "link", "set", f"port{number}", "master", "net", "up")
                ip("-n", name, "address", "add", f"10.77.0.{number}/24", "dev", "net")
                ip("-n", name, "link", "set", "net", "up")
            found = {
                role: (["ip", "netns", "exec", names[role]], f"10.77.0.{n}") for n, role in enumerate(roles, start=1)
            }
        except (OSError, subprocess.CalledProcessError):
            found = dict.fromkeys(roles, ([], "127.0.0.1"))
        print("The hosts are", found)
        yield found


def start_s3(night, prefix, host):
    """Returns the environment of a client."""
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "List", "Write"]}
    (night.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    (night.folder / "weed").mkdir()
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ["-dir=weed", f"-ip={host}", f"-ip.bind={host}", "-master.telemetry=false", "-master.peers=none"]
    flags += ["-master.volumeSizeLimitMB=16", "-volume.max=20", "-volume.minFreeSpace=0", "-s3", "-s3.config=s3.json"]
    flags += ["-s3.port.iceberg=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    night.spawn(*prefix, "weed", "server", *flags, *(f"-{name}={port}" for name, port in ports.items()))
    others = {name: value for name, value in os.environ.items() if not name.upper().startswith(("AWS_", "FSSPEC_"))}
    return {name: value for name, value in others.items() if not name.lower().endswith("_proxy")} | {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": f"http://{host}:{ports['s3.port']}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def test_workers_on_other_hosts_fit_from_s3_and_no_secret_is_kept(hosts, night, parquet, zarr_group):
    frame = make_table(rows=30_000)
    for part in range(3):
        parquet(frame[part * 10_000 :][:10_000], f"table/{part}.parquet", rows=2000)
    local = {"parquet": night.folder / "table", "zarr": zarr_group(frame[["y", "x", "a", "b"]], rows=5000)}
    sharded = zarr_group(frame[["y", "x", "a", "b"]], rows=5000, shards=(15_000,), name="sharded.zarr")
    local["zip"] = night.folder / "sharded.zarr.zip"
    with zipfile.ZipFile(local["zip"], "w") as archive:
        for path in filter(Path.is_file, sharded.rglob("*")):
            archive.write(path, path.relative_to(sharded))
    local["csv"] = night.folder / "text"
    local["csv"].mkdir()
    frame[:15_000].to_csv(local["csv"] / "plain.csv", index=False)
    frame[15_000:].to_csv(local["csv"] / "packed.csv.gz", index=False)
    client, host = hosts["client"]
    environment = start_s3(night, client, host)

    def upload(folder):
        return night.spawn(*client, sys.executable, "-c", UPLOAD, folder, env=environment).wait() == 0

    def run(spec, **changes):
        process = night.spawn(
            *client, sys.executable, "-m", "fitonce", "run", spec, "--json", env=environment | changes
        )
        process.wait(200)
        return json.loads(process.out.read_text() or "0") or pytest.fail(process.err.read_text())

    address = f"tcp://{hosts['scheduler'][1]}:{free_ports(1)[0]}"
    started = []
    for role, (prefix, own) in list(hosts.items())[1:]:
        words = (
            ["scheduler", "--port", address.rpartition(":")[2]]
            if role == "scheduler"
            else ["worker", address, "--nthreads", 1]
        )
        flags = ["--host", own, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        started.append(night.spawn(*prefix, sys.executable, "-m", "dask", *words, *flags, env=environment))
    until(lambda: all("Registered to" in worker.err.read_text() for worker in started[1:]))
    for folder in local.values():
        until(lambda: upload(folder))  # noqa: B023

    jobs = [
        {"name": name, "data": f"s3://bucket/{folder.name}", "formula": FORMULA, "out": f"models/{name}"} | OPTIONS
        for name, folder in local.items()
    ]
    jobs[0]["state"] = "parquet.state"
    spec = night.spec(*jobs, cluster={"address": address})
    record = run(spec)
    assert (states(record), record["where"][:6]) == (dict.fromkeys(local, "done"), "2 Dask")
    for name, folder in local.items():
        assert_same_fit(night.model(f"models/{name}"), fitonce.fit(folder, FORMULA, **OPTIONS))

    parquet(make_table(rows=10_000, seed=1), "table/1.parquet", rows=2000)
    assert upload(local["parquet"])
    assert states(run(spec)) == dict.fromkeys(local, "skipped") | {"parquet": "done"}
    assert_same_fit(night.model("models/parquet"), fitonce.fit(local["parquet"], FORMULA, **OPTIONS))

    assert set(states(run(spec, AWS_SECRET_ACCESS_KEY=f"wrong-{SECRET}")).values()) == {"refused"}
    kept = [path for path in night.home.rglob("*") if path.is_file()]
    texts = [path.read_bytes().decode("latin-1") for path in kept] + [str(night.model("models/zarr").to_dict())]
    assert len(kept) > 10
    assert not any(secret in text for text in texts for secret in (KEY, SECRET))
