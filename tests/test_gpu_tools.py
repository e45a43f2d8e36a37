"""`make gpu-compile` and `make gpu-trial`, neither of which needs a GPU here."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def script(name):
    spec = importlib.util.spec_from_file_location(name, ROOT / f"benchmarks/gpu/{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


PROGRAM = """
%take (rows: f32[8,100], index: s32[]) -> f32[100] {
  %rows = f32[8,100]{1,0} parameter(0)
  %index = s32[] parameter(1)
  %row = f32[1,100]{1,0} dynamic-slice(%rows, %index), dynamic_slice_sizes={1,100}
  ROOT %twice = f32[100]{0} add(%row, %row)
}
%put (table: f32[8,100], new: f32[1,100]) -> f32[8,100] {
  %table = f32[8,100]{1,0} parameter(0)
  %new = f32[1,100]{1,0} parameter(1)
  ROOT %updated = f32[8,100]{1,0} dynamic-update-slice(%table, %new)
}
%body (carry: (f32[8,100], s32[])) -> f32[8,100] {
  %all = f32[8,100]{1,0} parameter(0)
  %trip = s32[] parameter(1)
  %one = f32[100]{0} fusion(%all, %trip), kind=kLoop, calls=%take
  ROOT %next = f32[8,100]{1,0} fusion(%all, %one), kind=kLoop, calls=%put
}
ENTRY %main (start: f32[8,100]) -> bf16[8,8] {
  %start = f32[8,100]{1,0} parameter(0)
  %loop = f32[8,100]{1,0} while(%start), body=%body, backend_config={"known_trip_count":{"n":"8"}}
  ROOT %product = (bf16[8,8]{1,0}, s8[4096]{0}) custom-call(%loop, %start), custom_call_target="gemm"
}
"""


def test_traffic_counts_a_slice_and_not_the_array_that_it_is_cut_from():
    counted = [(kernel.launches, kernel.moved) for kernel in script("traffic").kernels(PROGRAM)]
    assert counted == [(8, 8 * (400 + 4 + 400)), (8, 8 * (400 + 400)), (1, 2 * 3200 + 128)]


@pytest.mark.parametrize(
    ("arguments", "attentions", "collective"),
    [
        ("transformer --gpus 2 --rows 8 --model.encoder-layers 1 --model.decoder-layers 1", 6, "all-reduce"),
        ("gpt2 --gpus 4 --rows 8 --mesh fsdp --model.layers 2 --optimizer.kind adamw", 4, "all-gather"),
        # The tensor axis does not divide the heads.
        ("bert --gpus 4 --rows 8 --mesh tensor=2 --model.layers 1 --model.dim 192 --model.heads 3", 2, "all-reduce"),
    ],
    ids=["transformer", "gpt2", "bert"],
)
def test_a_step_compiles_for_several_h100s(arguments, attentions, collective, missing):
    if not (ROOT / ".venv-gpu/installed").exists():
        missing("XLA's GPU compiler is not installed: make .venv-gpu/installed")
    command = ["make", "--silent", "--assume-old=.venv-gpu/installed", "gpu-compile", f"ARGS={arguments}"]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    figures = json.loads(finished.stdout.splitlines()[-1])
    assert 0 < figures["temporary_gb"] < figures["moved_gb"] and figures["launches"] > figures["cudnn_attention"]
    assert figures["cudnn_attention"] == attentions and figures["collectives"][collective]


def test_every_part_of_the_trial_runs_at_a_tiny_size(shared_data, peers_python, tmp_path):
    flags = "--rehearse", "--data", shared_data, "--peer-python", peers_python, "--out", tmp_path
    finished = subprocess.run(
        [sys.executable, ROOT / "benchmarks/gpu/trial.py", *flags], capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    parts = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("*.json")}
    assert all(check["passed"] for check in parts["conformance"].values())
    assert all(check["tokens_per_second"] for check in parts["steps"].values())
    assert all(check["1 prompts"]["tokens_per_second"] for check in parts["generation"].values())
    assert "analogies" in parts["words"]["skipgram"] and "test_bleu" in parts["translation"]["Multi30k en-de"]


def test_a_check_that_fails_or_hangs_keeps_its_figures_and_stops_no_other(tmp_path, monkeypatch):
    trial = script("trial")
    code = "import sys, time; print('{\"so_far\": 1}', flush=True); exec(sys.argv[2])"
    checks = {"hangs": "time.sleep(60)", "fails": "1/0", "works": "pass"}
    monkeypatch.setattr(trial, "PART_SECONDS", 62)
    trial.PARTS["test"] = {name: trial.Check(30 * (name != "hangs"), "python", act) for name, act in checks.items()}
    assert not trial.run_part("test", {"python": ([sys.executable, "-c", code], {})}, {}, tmp_path)
    results = json.loads((tmp_path / "test.json").read_text())
    assert [(each["status"], each["so_far"]) for each in results.values()] == [
        ("timed out", 1),
        ("failed", 1),
        ("passed", 1),
    ]
    assert "ZeroDivisionError" in results["fails"]["log"]
    assert all(sum(check.seconds for check in part.values()) < 9 * 60 for part in trial.PARTS.values())
