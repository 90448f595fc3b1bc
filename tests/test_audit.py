import asyncio
import copy
import json
import shutil
import sqlite3
import threading
import zipfile
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventplan import EventLog, PlanError, Project, Projection, StoreError, SubplanOutput
from eventplan.actors.masking import Masker
from eventplan.domain.chain import encode, link
from eventplan.domain.recorder import Recorder
from eventplan.views.status import plan_status
from tests.support import LINES, Repo, after, edit, execute, listing, make_plan, subplan, wait_for

RICH = {
    "flaky": f"echo trying; test $EVENTPLAN_ATTEMPT = 2 && {edit(1, 'one')}",
    "other": f"{edit(9, 'nine')}; mkdir d; echo new > d/new",
    "last": {"run": "rm b.txt", "needs": ["flaky", "other"]},
}


@pytest.fixture
def rich(repo):
    return repo.applied(RICH, max_retries=1, checks=["echo fine"])


def tamper(store, *statements):
    with closing(sqlite3.connect(store / "log.db")) as db:
        db.executescript("DROP TRIGGER IF EXISTS events_no_update; DROP TRIGGER IF EXISTS events_no_delete;")
        db.executescript(";".join(statements))


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.sampled_from(["own", "shared", "flaky", "fails"]), st.sets(st.integers(0, 4))),
        min_size=1,
        max_size=5,
    ),
    st.booleans(),
)
def test_status_at_each_version_is_the_live_state_then(tmp_path_factory, graph, fail_fast):
    live, emit, folder = [], Recorder.emit, tmp_path_factory.mktemp("store")

    def recording(recorder, *arguments, **options):
        emit(recorder, *arguments, **options)
        live.append(copy.deepcopy(plan_status(recorder.state)))

    def executor(status):
        kind = graph[int(status.subplan_id)][0]
        failed = kind == "fails" or (kind, status.attempt) == ("flaky", 1)
        return SubplanOutput(
            {"f" if kind == "shared" else status.subplan_id: status.subplan_id}, "Odd: x" if failed else None
        )

    needs = {str(n): [str(need) for need in sorted(needs) if need < n] for n, (_, needs) in enumerate(graph)}
    with pytest.MonkeyPatch.context() as patch, EventLog(folder) as log:
        patch.setattr(Recorder, "emit", recording)
        execute(executor, needs, needs, log=log, max_retries=1, fail_fast=fail_fast, on_conflict="rerun")
    with Project(folder, store=folder) as project:
        assert [project.status(at=version) for version in range(1, len(live) + 1)] == live


def test_a_checkout_holds_the_files_of_that_moment(repo, tmp_path):
    before = repo.files()
    repo.applied(RICH, max_retries=1)
    merges = [event.version for event in repo.project.events() if event.type == "subplan_merged"]
    for version in (1, merges[0], merges[-1]):
        repo.cli("replay", "--at", version, "--checkout", tmp_path / str(version))
    assert listing(tmp_path / "1") == before
    assert listing(tmp_path / str(merges[0])) == before | {
        "a.txt": ("file", LINES.replace("line 1\n", "one\n").encode())
    }
    assert listing(tmp_path / str(merges[-1])) == repo.files()
    repo.cli("replay", "--checkout", tmp_path / "1", code=2)
    repo.cli("status", "--at", 999, code=2)


def test_a_rerun_says_which_results_are_the_same(repo):
    head = repo.applied({"steady": "echo x >> b.txt", "random": "od -An -N16 -x /dev/urandom > r"}).head
    results = {item["subplan"]: (item["same"], item["differences"]) for item in repo.json("replay", "--rerun", code=1)}
    assert (results, repo.project.status().head) == ({"steady": (True, []), "random": (False, ["r"])}, head)


def test_the_order_of_events_is_not_left_to_sqlite(repo, rich):
    with EventLog(repo.project.store) as log:
        before = list(log.events())
        log._log._db.execute("PRAGMA reverse_unordered_selects = ON")
        assert list(log.events()) == list(log.events(rich.id)) == before


def test_the_log_refuses_updates_and_deletes(repo, rich):
    with closing(sqlite3.connect(repo.project.store / "log.db")) as db:
        for statement in ("UPDATE events SET type = 'x'", "DELETE FROM events"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                db.execute(statement)


def test_tampering_with_any_one_event_is_caught_and_named(repo, rich, tmp_path):
    repo.project.close()
    shift = "UPDATE events SET {0} = -{0} - 1 WHERE {0} >= {1}; UPDATE events SET {0} = -{0} WHERE {0} < 0"
    swap = "UPDATE events SET {0} = -(2 * {1} + 1 - {0}) WHERE {0} IN ({1}, {1} + 1); "
    swap += "UPDATE events SET {0} = -{0} WHERE {0} < 0"
    for v in range(1, rich.version + 1):
        changes = {
            f"UPDATE events SET {column} = {column} || '1' WHERE version = {v}": v
            for column in ("type", "at", "data", "hash")
        }
        changes[f"UPDATE events SET cause = 999 WHERE version = {v}"] = v
        changes[f"UPDATE events SET subplan = 'x' WHERE version = {v}"] = v
        changes[f"DELETE FROM events WHERE version = {v}"] = min(v + 1, rich.version)
        insert = f"INSERT INTO events SELECT {v + 1}, plan_id, {v + 1}, type, subplan, at, cause, data, hash "
        insert += f"FROM events WHERE version = {v}"
        changes[f"{shift.format('position', v + 1)}; {shift.format('version', v + 1)}; {insert}"] = v + 1
        if v < rich.version:
            changes |= {swap.format("version", v): v, swap.format("position", v): v + 1}
        for statement, named in changes.items():
            store = tmp_path / "copy"
            shutil.rmtree(store, ignore_errors=True)
            store.mkdir()
            shutil.copy(repo.project.store / "log.db", store)
            (store / "trees").symlink_to(repo.project.store / "trees")
            tamper(store, statement)
            with Project(repo.root, store=store) as project, pytest.MonkeyPatch.context() as patch:
                # The merges are sound; doing them again hundreds of times would only be slow.
                patch.setattr("eventplan.views.verify._check_merge", lambda *_: None)
                result = project.verify(rich.id)
            assert (result.ok, result.version) == (False, named), statement
            assert f"event {named} " in result.problem


def test_damage_to_any_one_stored_file_is_caught_and_named(repo, rich):
    paths = list((repo.project.store / "trees/objects").glob("??/*"))
    assert len(paths) > 10
    for path in paths:
        sound = path.read_bytes()
        for damage in (sound[:-3], sound[:9] + bytes([sound[9] ^ 1]) + sound[10:], sound + b"x", None):
            path.write_bytes(damage) if damage else path.unlink()
            with Project(repo.root) as project:
                assert path.parent.name + path.name in (project.verify().problem or ""), damage
        path.write_bytes(sound)
    repo.cli("verify")


def test_a_forged_merge_with_a_sound_chain_is_caught(repo, rich):
    previous, statements, events = "", [], list(repo.project.events())
    forged = next(event for event in events if event.type == "subplan_merged")
    forged.data["changes"] = {}
    for event in events:
        previous = link(previous, event, text := encode(event.data))
        statements.append(
            f"UPDATE events SET hash = '{previous}', data = '{text.replace(chr(39), chr(39) * 2)}' "
            f"WHERE version = {event.version}"
        )
    tamper(repo.project.store, *statements)
    assert f"event {forged.version} (subplan_merged" in repo.cli("verify", code=1).stderr


def test_a_head_is_taken_as_pasted_and_a_short_one_is_no_alarm(repo):
    head = repo.run({"a": "true"}).head
    assert repo.project.verify(head=f" {head.upper()}\r\n").ok
    assert "64" in repo.cli("verify", "--head", head[:12], code=2).stderr


def test_only_a_head_kept_elsewhere_exposes_a_clean_truncation(repo, rich):
    tamper(repo.project.store, f"DELETE FROM events WHERE version > {rich.version - 2}", "DROP TABLE plans")
    repo.cli("verify")
    assert "cut short" in repo.cli("verify", "--head", rich.head, code=1).stderr


@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE plans",
        "DELETE FROM plans",
        "UPDATE plans SET state = 'x', name = 'y'",
        "DROP TABLE results",
        "DELETE FROM results",
        "DROP TABLE projection_positions",
    ],
)
def test_damaged_projections_are_rebuilt(repo, rich, damage):
    before = repo.project.list()
    tamper(repo.project.store, damage)
    assert repo.project.verify().ok
    assert repo.project.list() == before
    tamper(repo.project.store, damage)
    repo.project.undo()
    assert repo.project.fork().subplans[0].cached


def test_why_follows_a_line_through_later_plans_edits_and_renames(repo, rich):
    second = repo.applied(
        {
            "move": "mv a.txt moved.txt",
            "insert": {"run": "(echo top; cat moved.txt) > t; mv t moved.txt", "needs": ["move"]},
        }
    )
    repo.sh("(echo mine; grep -vx one moved.txt; echo one) > final.txt; rm moved.txt")
    lines = repo.read("final.txt").splitlines()
    found = {
        text: repo.project.why("final.txt", lines.index(text) + 1) for text in ("mine", "top", "one", "nine", "line 5")
    }
    assert {text: one and (one.plan_id, one.subplan, one.attempt) for text, one in found.items()} == {
        "mine": None,
        "top": (second.id, "insert", 1),
        "one": (rich.id, "flaky", 2),
        "nine": (rich.id, "other", 1),
        "line 5": None,
    }
    assert (found["one"].work, found["one"].checks, found["one"].user) == (RICH["flaky"], ["echo fine"], rich.user)
    assert "No plan wrote" in repo.cli("why", "final.txt:1").stdout
    for bad in ("final.txt:0", "final.txt:99", "final.txt", "missing:1"):
        repo.cli("why", bad, code=2)


def test_an_import_gives_the_same_answers_and_is_idempotent(repo, rich, tmp_path):
    repo.cli("export", "-o", tmp_path / "run.zip")
    with Repo.create(tmp_path / "elsewhere", {}, git=False) as other:
        for _ in range(2):
            other.cli("import", tmp_path / "run.zip")
            for command in ("status", "replay", "diff", "verify", "logs"):
                assert other.cli(command).stdout == repo.cli(command).stdout
        assert (other.files(), len(list(other.project.events()))) == ({}, rich.version)


def test_a_damaged_export_is_refused_before_anything_is_written(repo, rich, tmp_path):
    repo.project.export(output=tmp_path / "good.zip")
    with zipfile.ZipFile(tmp_path / "good.zip") as archive:
        good = {name: archive.read(name) for name in archive.namelist()}
    events, last = good["events.jsonl"], list(good)[-1]
    damages = [
        {"events.jsonl": events.replace(b"flaky", b"shaky")},
        {"events.jsonl": events[: events.rindex(b'["' + rich.id.encode())]},
    ]
    damages += [{last: None}, {last: b"junk"}, {"objects/../../escape": b"x"}, {"manifest.json": b"[]"}]
    damages.append({"manifest.json": json.dumps(json.loads(good["manifest.json"]) | {"head": 5})})
    with Repo.create(tmp_path / "elsewhere", {}, git=False) as other:
        for damage in damages:
            with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
                for name, content in (good | damage).items():
                    if content:
                        archive.writestr(name, content)
            with pytest.raises(StoreError):
                other.project.import_(tmp_path / "bad.zip")
        other.cli("import", repo / "a.txt", code=1)
        assert list(other.root.iterdir()) == []


def ran(out):
    names = (out / "ran").read_text().split() if (out / "ran").exists() else []
    (out / "ran").unlink(missing_ok=True)
    return sorted(names)


def test_a_fork_runs_only_what_changed(repo, out):
    def graph(**commands):
        """Four chains of five."""
        names = [(f"{chain}{step}", [f"{chain}{step - 1}"] if step else []) for chain in "wxyz" for step in range(5)]
        note = 'echo $EVENTPLAN_SUBPLAN >> "$OUT/ran"; '
        return make_plan({n: {"run": note + commands.get(n, f"echo 1 > {n}"), "needs": needs} for n, needs in names})

    first = repo.project.run(graph(), apply=True)
    assert len(ran(out)) == 20
    status = repo.project.fork(plan=graph(x2="echo 2 > x2"))
    assert ran(out) == ["x2", "x3", "x4"] == sorted(sub.name for sub in status.subplans if not sub.cached)
    assert subplan(status, "w0").source["plan"] == first.id
    assert repo.project.verify().ok
    repo.project.fork(first.id, plan=graph(x2="echo 1 | cat > x2"))
    assert ran(out) == ["x2"], "its output is as before, so its dependents' input is too"
    repo.cli("fork", first.id, "--from", "y1")
    assert ran(out) == ["y1"]
    repo.cli("fork", "--from", "nothing", code=2)


def test_a_cached_result_stands_while_its_inputs_do(repo, out):
    subplans = {"copy": {"run": 'echo ran >> "$OUT/ran"; cp b.txt copy', "cache": True, "inputs": ["b.txt"]}}
    repo.run(subplans)
    repo.write({"a.txt": "not an input\n"})
    assert repo.applied(subplans).subplans[0].cached
    assert (ran(out), repo.read("a.txt"), repo.read("copy")) == (["ran"], "not an input\n", "b\n")
    repo.write({"b.txt": "changed\n"})
    repo.applied(subplans)
    assert (ran(out), repo.read("copy")) == (["ran"], "changed\n")


def test_followers_miss_nothing_and_repeat_nothing(repo, out):
    running = repo.start("run", "-c", f"echo early; {after('go')}; echo late", "-c", "true")
    wait_for(lambda: repo.project.list() and "early" in repo.logs())
    follower, tailer = repo.start("events", "--follow", "--json"), repo.start("logs", "--follow", "--subplan", "1")
    first = [json.loads(follower.stdout.readline()) for _ in range(3)]
    assert tailer.stdout.readline() == "early\n"

    async def rest():
        asyncio.get_running_loop().call_later(0.1, (out / "go").touch)
        return [event.to_json() async for event in repo.project.events(after=first[-1]["position"], follow=True)]

    followed = first + asyncio.run(rest())
    assert running.wait() == 0
    assert (
        followed == [event.to_json() for event in repo.project.events()] == [*first, *map(json.loads, follower.stdout)]
    )
    assert tailer.stdout.read() == "late\n"


def test_a_projection_commits_its_rows_with_its_position(repo, rich, tmp_path):
    class Seen(Projection):
        name, fail = "seen", False

        def create(self, db):
            db.execute("CREATE TABLE seen (position)")

        def handle(self, db, event):
            db.execute("INSERT INTO seen VALUES (?)", (event.position,))
            if self.fail and event.type == "undo_complete":
                raise RuntimeError

    seen = Seen()
    assert repo.project.catch_up(seen, tmp_path / "own.db") == rich.version
    last, seen.fail = repo.project.undo().version, True
    with pytest.raises(RuntimeError):
        repo.project.catch_up(seen, tmp_path / "own.db")
    repo.project.catch_up(Seen(), tmp_path / "own.db")
    with closing(sqlite3.connect(tmp_path / "own.db")) as db:
        assert [row[0] for row in db.execute("SELECT * FROM seen")] == list(range(1, last + 1))


def test_spans_reach_a_collector_and_traceparent_reaches_subplans(repo):
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    spans = {}

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            spans.update({span.name: span for span in request.resource_spans[0].scope_spans[0].spans})
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        repo.cli("run", "--name", "traced", "-c", "echo $TRACEPARENT", "-c", "false", env=env, code=1)
        server.shutdown()
    assert repo.logs("1").split("-")[1:3] == [spans["1"].trace_id.hex(), spans["1"].span_id.hex()]
    assert spans["1"].parent_span_id == spans["2"].parent_span_id == spans["traced"].span_id
    assert "exit code 1" in spans["2"].status.message


def test_gc_frees_only_what_it_said_and_logs_it(repo, out):
    applied = repo.applied({"a": "head -c 100000 /dev/urandom; echo more >> b.txt"})
    unapplied = repo.run({"a": "touch new"})
    assert repo.project.gc().plans == []
    assert applied.id in repo.cli("gc", "--older-than-days", 0).stdout
    assert not repo.project.status(applied.id).collected
    running = repo.start("run", "-c", f'touch "$OUT/started"; {after("go")}')
    wait_for((out / "started").exists)
    assert repo.project.gc(older_than_days=0, unapplied=True, dry_run=True).plans == [unapplied.id, applied.id]
    assert not repo.project.gc(older_than_days=0).freed
    (out / "go").touch()
    assert running.wait() == 0
    result = repo.project.gc(older_than_days=0)
    assert result.freed and result.bytes > 100000
    assert list(repo.project.events(applied.id))[-1].type == "plan_collected"
    assert all(repo.project.verify(plan.id).ok for plan in repo.project.list())
    with pytest.raises(PlanError, match="gc"):
        repo.project.diff(applied.id)
    with pytest.raises(PlanError, match=f"cannot tell: plan {applied.id}"):
        repo.project.why("b.txt", 2)
    assert repo.project.why("a.txt", 1) is None
    repo.project.apply(unapplied.id)
    assert (repo / "new").exists()


def test_secrets_and_inherited_values_never_enter_the_store(repo, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-token")
    monkeypatch.setenv("OTHER", "inherited-value")
    split = 'printf %s "a ${TOKEN%-*}"; sleep 0.2; echo "-${TOKEN#*-} z"'
    repo.write({"m.py": "import os\ndef f(): raise ValueError(os.environ['TOKEN'])\n"})
    status = repo.run({"a": split, "b": {"call": "m:f"}}, secrets=["TOKEN"])
    assert (repo.logs("a"), subplan(status, "b").error) == ("a *** z\n", "ValueError: ***")
    objects = repo.project._plans.open().trees.objects
    stored = [*map(objects.get, objects.sizes()), *map(Path.read_bytes, repo.project.store.glob("log.db*"))]
    assert not any(b"hunter2" in data or b"inherited-value" in data for data in stored)


@given(st.lists(st.text("ab\n", min_size=1, max_size=4), max_size=3), st.lists(st.text("abc\n", max_size=6)))
def test_masking_does_not_depend_on_how_the_stream_is_cut(secrets, pieces):
    whole, cut = Masker(secrets), Masker(secrets)
    expected = whole.feed("".join(pieces).encode()) + whole.finish()
    assert b"".join(cut.feed(piece.encode()) for piece in pieces) + cut.finish() == expected
    assert not any(secret.encode() in expected for secret in secrets)
