"""A spec's commands and webhooks, against a script and a server on loopback."""

import json
import socket
import sys
import threading
from types import SimpleNamespace

import pytest
from cases import make_table
from nights import free_ports, is_running, states, until
from serving import Plain, serving

import fitonce
from fitonce.jobs.cli import main
from fitonce.pipeline.model.fitted import Model

SECRET = "T0ps3cretPath"
LOST = {"name": "lost", "data": "absent", "formula": "y ~ x"}
KEEPING = [
    sys.executable,
    "-c",
    "import sys; open(sys.argv[1], 'a').write(sys.stdin.read() + chr(10))",
    "$HOME; events",
]


@pytest.fixture
def job(parquet):
    return {"name": "fit", "data": parquet(make_table(rows=1000), "days/1.parquet").parent, "formula": "z ~ x"}


@pytest.fixture
def server(night):
    """The first part of a path is the status to answer with, or `never`."""
    posts, is_over = [], threading.Event()

    class Listening(Plain):
        def do_POST(self):
            posts.append(
                (self.headers["Content-Type"], json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            if (status := self.path.split("/")[1]) == "never":
                is_over.wait(300)
            else:
                self.send_response(int(status))
                self.send_header("Location", "/200/")
                self.end_headers()

    with serving(night.folder, Listening) as url:
        yield SimpleNamespace(url=lambda status=200: f"{url}/{status}/{SECRET}", posts=posts)
        is_over.set()


def with_hooks(spec, **hooks):
    lines = [f"on.{event}.{key} = {json.dumps(value)}" for event, hook in hooks.items() for key, value in hook.items()]
    spec.write_text("\n".join([*lines, spec.read_text()]))
    return spec


def kept(night):
    path = night.folder / KEEPING[-1]
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def assert_secret(night, *printed):
    assert not any(SECRET.encode() in path.read_bytes() for path in night.home.rglob("*") if path.is_file())
    assert SECRET not in str(printed)


def test_failures_are_one_event_for_a_command_and_a_webhook_and_a_good_night_is_none(night, job, server):
    hook = {"command": KEEPING, "webhook": server.url()}
    assert fitonce.run(with_hooks(night.spec(job), failure=hook, drift=hook, regression=hook))["exit_status"] == 0
    assert (kept(night), server.posts) == ([], [])
    record = fitonce.run(with_hooks(night.spec(job, LOST, job | {"name": "next", "after": "lost"}), failure=hook))
    (event,) = kept(night)
    assert server.posts == [("application/json", event)]
    assert (event["event"], event["submission"], states(event)) == (
        "failure",
        2,
        {"lost": "refused", "next": "blocked"},
    )
    assert (record["finished"], record["warnings"]) == (True, [])
    assert_secret(night, record)


def test_submit_accepts_a_spec_with_a_refused_job_and_the_cluster_fires_its_hook(night, server, monkeypatch, capsys):
    monkeypatch.setenv("ALERT_URL", server.url())
    monkeypatch.setattr("fitonce.jobs.queue.service.CHECK_SECONDS", 300)
    spec = with_hooks(night.spec(LOST), failure={"webhook_env": "ALERT_URL"}, drift={"webhook_env": "UNSET_URL"})
    assert main(["submit", str(spec)]) == 0
    out, err = capsys.readouterr()
    assert (out, "job 'lost' is refused" in err, "UNSET_URL holds no URL" in err) == ("1\n", True, True)
    assert main(["status", "1", "--wait"]) == 2
    assert [states(event) for _, event in server.posts] == [{"lost": "refused"}]
    assert_secret(night, err, capsys.readouterr())


def test_a_cluster_that_cannot_start_is_a_failure(night, job):
    cluster = {"address": f"tcp://127.0.0.1:{free_ports(1)[0]}", "wait": 0.2}
    with pytest.raises(fitonce.ClusterError):
        fitonce.run(with_hooks(night.spec(job, cluster=cluster), failure={"command": KEEPING}))
    assert list(map(states, kept(night))) == [{"fit": "failed"}]


@pytest.fixture
def closed_port():
    """Held, so that no other test's server can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_a_hook_that_fails_or_hangs_costs_a_warning(night, server, closed_port, capsys):
    hanging = ["sh", "-c", "sleep 300 & echo $! > child; wait"]
    cases = {
        "command for failure exited with 3": {"command": ["sh", "-c", f"echo {SECRET} >&2; exit 3"]},
        "command for failure could not start": {"command": ["./absent", SECRET]},
        "command for failure was killed after 1.0 s": {"command": hanging, "timeout": 1},
        "webhook for failure was answered with the status 500": {"webhook": server.url(500)},
        "webhook for failure was answered with the status 302": {"webhook": server.url(302)},
        "webhook for failure had no answer after 0.2 s": {"webhook": server.url("never"), "timeout": "0.2s"},
        "webhook for failure could not be reached": {"webhook": f"http://127.0.0.1:{closed_port}/{SECRET}"},
    }
    for warning, hook in cases.items():
        assert main(["run", str(with_hooks(night.spec(LOST), failure=hook))]) == 2
        printed = capsys.readouterr()
        assert f"Warning: The {warning}" in " ".join(printed.out.split())
        assert_secret(night, printed)
    for pid in (pid for path in night.folder.glob("child") for pid in path.read_text().split()):
        until(lambda pid=pid: not is_running(int(pid)))


def test_drift_fires_for_an_update_that_has_drifted_and_not_again_when_it_is_skipped(night, job, parquet, monkeypatch):
    night.run(job | {"state": "s"}, name="first.toml")
    update = {"kind": "update", "state": "s", "data": job["data"]}
    spec, brief = with_hooks(night.spec(update), drift={"command": KEEPING}), Model.brief
    moved = {"has_drifted": True, "p_value": 1e-9, "terms": ["x"]}
    for day, drift in enumerate([None, {"has_drifted": False, "p_value": 0.5, "terms": []}, moved], start=2):
        monkeypatch.setattr(Model, "brief", lambda model, drift=drift: brief(model) | {"drift": drift})
        parquet(make_table(rows=1000, seed=day), f"days/{day}.parquet")
        assert states(fitonce.run(spec)) == {"job1": "done"}
    assert states(fitonce.run(spec)) == {"job1": "skipped"}
    assert [(event["submission"], event["jobs"][0]["drift"]) for event in kept(night)] == [(4, moved)]


def test_regression_fires_with_what_the_report_says_got_worse(night, job, parquet):
    job |= {"data": parquet(make_table(rows=12_000))}
    report = {"name": "page", "kind": "report", "out": "out", "quick": True, "models": 0}
    spec = with_hooks(night.spec(job, report), regression={"command": KEEPING})
    spec.write_text(spec.read_text().replace("[budget]", "[report]\nexperiments = [7]\n[budget]\nbytes_read = '250kB'"))
    fitonce.run(spec)
    (event,) = kept(night)
    assert event["jobs"][0]["regressions"] == ["Failed: experiment 7. The budget of bytes to read ran out."]


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"failur": {"command": ["x"]}}, "Did you mean 'failure'"),
        ({"failure": {"command": f"curl {SECRET}"}}, "a list of arguments"),
        ({"failure": {"webhook": f"hooks.test/{SECRET}"}}, "must begin with http"),
        ({"failure": {"webhook_env": f"https://hooks.test/{SECRET}"}}, "name of an environment variable"),
        ({"failure": {"timeout": 3}}, "give a command"),
        ({"failure": {"command": ["x"], "timeout": "soon"}}, "length of time"),
    ],
)
def test_a_wrong_hook_stops_the_spec_and_is_not_quoted(night, hooks, message):
    with pytest.raises(fitonce.InputError, match=message) as fault:
        fitonce.run(with_hooks(night.spec(LOST), **hooks))
    assert SECRET not in str(fault.value)
