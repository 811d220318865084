"""The commands that look into the database and move it, as a user types them."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from autofuse.store import exchange
from autofuse.store.catalog import Catalog
from autofuse.store.store import Store
from tests.store.history import MARKUP, fill
from tests.store.samples import best, problem, sql

COMMANDS = ["tune", "ls", "show", "bench", "rm", "export", "import", "dashboard"]


@pytest.fixture
def filled(private_database):
    return fill(private_database)


def listed(autofuse, *arguments):
    return [row["shape_id"] for row in json.loads(autofuse("ls", "--json", *arguments).out)]


def test_help_loads_nothing_heavy():
    script = f"""
import sys
from autofuse.cli import app
for command in [[], *([name] for name in {COMMANDS})]:
    app([*command, "--help"], standalone_mode=False)
assert not {{"numpy", "sympy", "sqlalchemy", "ray", "optuna", "flask", "rich"}} & set(sys.modules)
"""
    shown = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert shown.count("Usage:") == 1 + len(COMMANDS)


def test_ls_is_tab_separated_in_a_pipe(autofuse, filled):
    heading, *rows = (line.split("\t") for line in autofuse("ls").out.splitlines())
    assert [row[0] for row in rows] == ["2", "3", "1", "4"]
    tuned = dict(zip(heading, rows[2], strict=True))
    assert (tuned["shape"], tuned["tuned"], tuned["gain"], tuned["of copy"]) == (
        "float32[64, 256]",
        "10.0 µs",
        "2.00×",
        "80%",
    )
    assert [row[-1] for row in rows] == ["", "stale", "", "missed"]


def test_ls_narrows_and_sorts(autofuse, filled):
    assert listed(autofuse, "cent*", "--sort", "id") == [1, 2, 4]
    assert listed(autofuse, "--stale") == listed(autofuse, MARKUP) == [3]
    assert listed(autofuse, "--missed") == [4]
    assert listed(autofuse, "--device", "cpu") == []


@pytest.mark.parametrize("on_terminal", [False, True])
def test_names_cannot_steer_the_terminal(autofuse, monkeypatch, on_terminal):
    Store().offer(problem(name="[red]a\x1b[2J\tb"), best())
    monkeypatch.setattr(sys.stdout, "isatty", lambda: on_terminal)
    monkeypatch.setenv("COLUMNS", "200")
    assert r"[red]a\x1b[2J\tb" in autofuse("ls").out


def test_on_a_narrow_terminal_the_shape_goes_under_the_name(autofuse, filled, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    assert "float32[4096, 256]" in map(str.strip, autofuse("ls", "centre").out.splitlines())


def test_with_no_database_commands_say_so_and_create_none(autofuse, private_database):
    assert autofuse("ls") == (0, "", f"Nothing is tuned yet in {private_database}. Run: autofuse tune workload.py\n")
    assert listed(autofuse) == []
    for arguments in (
        ["show", "1"],
        ["export"],
        ["export", "--optuna", "s.db"],
        ["rm", "a", "-y"],
        ["import", "no.json"],
    ):
        assert autofuse(*arguments).status == 1
    assert not private_database.exists()


def test_show_prints_each_part(autofuse, filled):
    [everything] = json.loads(autofuse("show", 1, "--json").out)
    assert everything["record"]["time_us"] == 10.0
    assert everything["launches"][0]["blocks"] > 0
    for part, sign in {"graph": "subtract(", "schedule": ".bind(", "loop_nest": "for ", "source": "__global__"}.items():
        assert sign in everything[part]
        assert autofuse("show", 1, f"--{part.replace('_', '-')}").out.strip() == everything[part].strip()
    summary = autofuse("show", 1).out
    assert "stored schedule: 10.0 µs" in summary
    compile(summary, "summary", "exec")


def test_show_takes_trials_and_the_default(autofuse, filled):
    def steps(*arguments):
        return autofuse("show", "--schedule", *arguments).out

    assert steps(1) == steps("--trial", 3) != steps("--trial", 1) == steps(1, "--default")
    assert "crashed: illegal address" in autofuse("show", "--trial", 7).out
    assert "default schedule" in autofuse("show", 4).out
    assert "belongs to shape 1" in autofuse("show", 2, "--trial", 3).err


def test_show_takes_every_shape_of_a_name_but_a_standalone_file_only_one(autofuse, filled):
    assert [each["result"]["shape_id"] for each in json.loads(autofuse("show", "centre", "--json").out)] == [1, 2, 4]
    assert autofuse("show", "centre", "--source").out.count("// centre(") == 3
    assert "# default schedule (missed)\n" in autofuse("show", "centre").out
    ran = autofuse("show", "centre", "--standalone")
    assert (ran.status, ran.out) == (1, "")
    assert "has 3 shapes" in ran.err
    assert "float32[4096, 256]" in ran.err


def test_show_still_gives_the_graph_of_a_schedule_that_does_not_replay(autofuse, filled, private_database):
    sql(private_database, "UPDATE af_schedules SET steps = '[]'")
    assert "does not replay" in autofuse("show", 1).err
    assert autofuse("show", 1, "--graph").status == 0


def test_rm_deletes_only_when_told_what_and_confirmed(autofuse, filled, monkeypatch):
    assert autofuse("rm").status == 2
    assert "would delete 3 shapes with 10 trials" in autofuse("rm", "centre").err
    assert autofuse("rm", "centre", "misspelt", "--yes").status == 1
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\ny\n"))
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    assert autofuse("rm", "--stale").status == 1
    assert len(listed(autofuse)) == 4

    assert autofuse("rm", "--stale").status == 0
    assert autofuse("rm", 1, "--trials-only", "--yes").out == "Deleted 7 trials of 1 shape.\n"
    assert listed(autofuse) == [2, 1, 4]
    assert autofuse("rm", "--all", "-y").status == 0
    assert listed(autofuse) == []


def test_export_and_import_move_schedules_between_databases(autofuse, filled, postgres_url):
    assert autofuse("export", "-o", "tuned é.json").status == 0
    assert json.loads(autofuse("import", "tuned é.json", "--db", postgres_url, "--json").out) == {
        "imported": 3,
        "kept": 0,
    }
    assert json.loads(autofuse("import", "tuned é.json", "--db", postgres_url, "--json").out) == {
        "imported": 0,
        "kept": 3,
    }
    assert autofuse("export", "--db", postgres_url).out == Path("tuned é.json").read_text()


def test_export_never_destroys_a_database_or_an_earlier_export(autofuse, filled, private_database):
    assert "is a database" in autofuse("export", "-o", private_database).err
    assert "Cannot write" in autofuse("export", "-o", "no/folder.json").err
    autofuse("export", "-o", "tuned.json")
    assert autofuse("export", "-o", "tuned.json", "--db", "misspelt.db").status == 1
    assert autofuse("export", "-o", "tuned.json").status == 0
    assert os.listdir() == ["tuned.json"]
    assert Path("tuned.json").read_text() == autofuse("export").out


def test_a_bad_file_among_good_ones_imports_nothing(autofuse, filled):
    autofuse("export", "-o", "good.json")
    Path("bad.json").write_text("{")
    assert "bad.json is not JSON" in autofuse("import", "good.json", "bad.json", "--db", "new.db").err
    assert not Path("new.db").exists()


def test_steps_that_do_not_replay_are_not_imported_whatever_time_they_claim(autofuse, filled):
    before = filled.best(problem(64))
    Path("edited.json").write_text(exchange.dumps([(problem(64), best(0.1))]))
    ran = autofuse("import", "edited.json")
    assert ran.status == 1
    assert "centre(float32[64, 256]) in edited.json: This schedule does not replay" in ran.err
    assert filled.best(problem(64)) == before


def test_a_search_becomes_an_optuna_study(autofuse, filled):
    import optuna

    for _ in range(2):
        url = autofuse("export", 1, "--optuna", "study.db").err.split()[-1]
    study = optuna.load_study(study_name=None, storage=url)
    assert (study.best_value, study.best_params) == (10.0, Catalog().trial(3)[1].choices)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 6 + ["FAIL"]
    assert "Cannot write a study" in autofuse("export", 1, "--optuna", "no/folder.db").err


@pytest.mark.parametrize("command", ["ls", "show 1", "bench", "rm --all -y", "export", "dashboard --port 0"])
def test_a_bad_database_is_refused_in_one_line(autofuse, private_database, command):
    private_database.write_text("not a database\n" * 100)
    ran = autofuse(*command.split())
    assert (ran.status, ran.out) == (1, "")
    assert ran.err.startswith(f"error: Cannot use the database {private_database}")
    assert "\n" not in ran.err


@pytest.mark.parametrize(
    "line", ["{}", "dashboard {}", "show {}", "ls --bd={}", "--db {} ls", "tune {}", "ls --sort --db {}"]
)
def test_a_misplaced_url_is_not_echoed(autofuse, line):
    ran = autofuse(*line.format("postgresql://me:hunter2@127.0.0.1/db").split())
    assert ran.status
    assert "hunter2" not in ran.out + ran.err
