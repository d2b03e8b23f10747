import logging
import os
import re
import subprocess
import sys

import pytest

from segrecord.cli import verify
from tests.coco_sets import converted, document, write_set


@pytest.mark.parametrize("arguments", [[], ["nonsense"], ["convert"], ["convert", "a", "b", "--over"]])
def test_bad_usage_is_status_2(run, arguments):
    result = run(*arguments)
    assert (result.status, result.out) == (2, "")
    assert "usage: segrecord" in result.err


@pytest.mark.parametrize(
    ("arguments", "usage", "message"),
    [
        (["trian", "c.yaml"], "[-h]", "there is no command 'trian'. Did you mean 'train'?"),
        (
            ["train", "c.yaml", "--device", "2"],
            "train",
            "there is no flag --device. Did you mean '--devices'?",
        ),
        (["--verison"], "[-h]", "there is no flag --verison. Did you mean '--version'?"),
        (["--hlep", "info"], "[-h]", "Did you mean '--help'?"),
        (["preview", "--cuont=2"], "preview", "Did you mean '--count'?"),
        (["info", "-json"], "info", "Did you mean '--json'?"),
        (["convert", "a", "b", "--over"], "convert", "Did you mean '--overwrite'?"),
        (["preview", "a", "b", "--mode", "evl"], "preview", "--mode cannot be 'evl'. Did you mean 'eval'?"),
        (["verify", "a", "b\x1b"], "verify", "unrecognized arguments: b\\x1b. Put quotes"),
        ([], "[-h]", "Write a short, commented config"),
        (["help", "info"], "[-h]", "Did you mean '--help'?"),
        (["--json", "info", "a"], "[-h]", "there is no flag --json. Put it after the command."),
        (["train", "--config", "c.yaml"], "train", "Give CONFIG without a flag."),
        (["preview", "a", "--output=b.png"], "preview", "Give OUT without a flag."),
        (["convert", "a"], "convert [flags] SRC OUT\n", "are required: OUT"),
        (["info", "c.yaml"], "info", "c.yaml looks like a config. Put --config before it."),
        (["preview", "c.yml", "a.png"], "preview", "c.yml looks like a config. Put --config before it."),
        (["init", "c.yaml", "records"], "init", "RECORDS: c.yaml looks like a config. Name a folder"),
    ],
)
def test_a_mistyped_word_gets_a_suggestion_and_its_commands_usage(run, arguments, usage, message):
    result = run(*arguments)
    assert result.status == 2 and result.err.startswith(f"usage: segrecord {usage}") and message in result.err


@pytest.mark.parametrize("command", [["train"], ["info", "--config"]])
def test_a_folder_in_place_of_a_config(run, tmp_path, command):
    result = run(*command, tmp_path)
    assert result.status == 2 and f"{tmp_path} is a folder. Name a YAML file" in result.err
    (tmp_path / "config.yaml").touch()
    assert f"Did you mean '{tmp_path / 'config.yaml'}'?" in run(*command, tmp_path).err


@pytest.mark.parametrize("path", [["--", "--odd"], ["-1"], ["-a b"]])
def test_a_path_that_looks_like_a_flag_is_a_path(run, path):
    assert f"{path[-1]} does not exist" in run("info", *path).err


def test_no_output_acts_on_the_terminal(run, monkeypatch):
    name = "a\x1b]0;title\x07\x9b2J\r\u202e"

    def speak(args):
        print(name)
        logging.getLogger("segrecord").warning("%s", name)
        raise FileNotFoundError(2, "No such file", name)

    monkeypatch.setattr(verify, "run", speak)
    result, spelled = run("verify", "out"), r"a\x1b]0;title\x07\u009b2J\r\u202e"
    assert (result.out.count(spelled), result.err.count(spelled)) == (1, 2)


def test_no_command_lets_a_datasets_names_act_on_the_terminal(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, data = "\x1b]0;title\x07\x9b2J", document()
    data["categories"].append({"id": 9, "name": name})
    data["images"].append({"id": name, "file_name": f"{name}.jpg"})
    write_set(tmp_path / name, data, split=f"part{name}")
    for status, *arguments in (
        (1, "convert", name, "records", "--dry-run"),
        (1, "convert", name, "records", "--workers=1"),
        (0, "convert", name, "records", "--workers=1", "--on-error=skip"),
        (0, "info", "records"),
        (0, "verify", "records"),
        (0, "init", "records", f"{name}.yaml"),
        (0, "info", "--config", f"{name}.yaml"),
        (0, "preview", "records", "sheet.png"),
        (2, "preview", "records", "sheet.png", "--class=none"),
        (0, "export", "records", f"out{name}", "--to=coco"),
    ):
        result = run(*arguments)
        shown = result.out + result.err
        assert (result.status, {"\x1b", "\x07", "\x9b"} & set(shown)) == (status, set()), shown
        assert r"\x1b]0;title\x07\u009b2J" in shown, arguments


def test_only_a_process_of_our_own_is_tuned(tmp_path):
    script = """
import os, sys
from segrecord.cli.main import main

before = dict(os.environ), list(sys.path)
main(["info", "nothing"])
assert (dict(os.environ), sys.path) == before
sys.argv[1:] = ["info", "nothing"]
main()
import cv2
assert cv2.getNumThreads() == 1 and os.environ["GLOG_v"] == "3"
"""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("GLOG", "OPENCV"))
    }
    subprocess.run([sys.executable, "-c", script], check=True, env=environment, capture_output=True)


@pytest.mark.parametrize(
    ("raised", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (PermissionError(13, "Permission denied", "out"), 1, "out: Permission denied"),
        (MemoryError(), 1, "not enough memory"),
        (ImportError("libGL.so.1: cannot open"), 1, "opencv-python-headless"),
        (ModuleNotFoundError(name="mindspore"), 1, "needs MindSpore"),
    ],
)
def test_what_is_no_bug_of_ours_is_a_message(run, monkeypatch, raised, status, message):
    def fail(args):
        raise raised

    monkeypatch.setattr(verify, "run", fail)
    result = run("verify", "out")
    assert (result.status, result.out) == (status, "")
    assert message in result.err


INTERRUPTING = """
import signal, sys
from segrecord.cli.main import main

def interrupt(event, arguments):
    if event == "import" and arguments[0] == "mindspore.nn":
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
sys.exit(main())
"""


def test_ctrl_c_while_mindspore_loads(tmp_path):
    command = [sys.executable, "-c", INTERRUPTING, "convert", write_set(tmp_path), tmp_path / "out"]
    result = subprocess.run([*command, "--workers=1"], capture_output=True, text=True)  # in this process
    assert result.returncode == 130
    assert result.stderr.endswith("\nsegrecord: interrupted\n")
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.glob("out/train/.unfinished/work-*"))


def test_a_bug_keeps_its_traceback(run, monkeypatch):
    monkeypatch.setattr(verify, "run", lambda args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run("verify", "out")


def test_help_info_and_a_dry_run_do_not_import_mindspore(tmp_path):
    converted(write_set(tmp_path / "source"), tmp_path / "out")
    script = """
import sys
from segrecord.cli.main import main

assert main(["info", "out"]) == main(["convert", "source", "out", "--dry-run"]) == 0
try:
    main(["--help"])
finally:
    assert not [name for name in sys.modules if name.startswith("mindspore")]
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_has_gone_causes_no_traceback(tmp_path, unbuffered):
    command = [sys.executable, "-m", "segrecord", "info", converted(write_set(tmp_path), tmp_path / "out")]
    environment = {**os.environ, "PYTHONUNBUFFERED": unbuffered}
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_ctrl_c_does_not_wait_for_a_busy_thread():
    script = """
import signal, sys, threading
from segrecord.cli import main, verify

def run(args):
    threading.Thread(target=threading.Event().wait).start()
    signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
verify.run, sys.argv[1:] = run, ["verify", "records"]
sys.exit(main.main())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr.strip()) == (130, "segrecord: interrupted")


def test_commands_run_from_a_copy_that_is_not_installed(run, monkeypatch):
    monkeypatch.setattr("importlib.metadata.Distribution.discover", lambda **_: iter(()))
    result = run("--version")
    assert result.status == 0 and re.fullmatch(r"segrecord \d+\.\d+\.\d+\n", result.out)
