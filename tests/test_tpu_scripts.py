"""The TPU scripts, against a fake gcloud whose workers are folders in which commands really run."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "tpu_scripts"
# With the fakes, these are all that is on PATH, so that neither the real gcloud nor ssh can be found.
TOOLS = """awk bash cat cmp cp cut date dirname env flock grep mkdir mktemp mv rm sed setsid sh sleep sort tail
touch true"""
PLACE = ["--project=lab", "--zone=us-east5-b"]
TRAIN = ["lexax", "train", "gpt2", "--out", "gs://bucket/run"]
AWKWARD = ["two  spaces", "it's", '"$HOME"', "$(touch ran)`touch ran`", "", "a\nb\n", "*", "~", "\\&;#!", "é", "--help"]
WATCH = ["watch.sh", "pod", "--type=v6e-16", "--spot", "--interval=0.01"]
USES = {
    "create.sh": ["--type=v6e-16"],
    "install.sh": [],
    "launch.sh": ["--", *TRAIN],
    "logs.sh": [],
    "stop.sh": [],
    "watch.sh": ["--type=v6e-16", "--", *TRAIN],
    "delete.sh": [],
}

# $CLOUD/tpus/NAME holds a TPU's state and its workers' homes. A file $CLOUD/before-VERB-N runs before that verb's Nth
# call, and may end it.
GCLOUD = r"""
[[ "$1 $2 $3" == "compute tpus tpu-vm" && "${*: -2}" == "--project=lab --zone=us-east5-b" ]] || exit 64
verb=$4
set -- "${@:5:$#-6}"
echo "$verb" "${1##*/}" >>"$CLOUD/calls"
for hook in "$CLOUD/before-$verb-"{each,"$(grep -c "^$verb " "$CLOUD/calls")"}; do
  [[ ! -e $hook ]] || source "$hook"
done
words=() workers=0
for word; do
  case $verb$word in
    ssh--worker=all | scp--worker=all) workers="0 1" ;;
    ssh--worker=*) workers=${word#*=} ;;
    ssh--command=*) command=${word#*=} ;;
    ssh--ssh-flag=* | scp--scp-flag=* | delete--quiet | "list--format=value(name.basename(),state,health)") ;;
    create--accelerator-type=* | create--version=* | create--spot) ;;
    "$verb"-*) exit 64 ;;
    *) words+=("$word") ;;
  esac
done
tpu=$CLOUD/tpus/${words[*]: -1}
tpu=${tpu%:}
case $verb in
  list) cd "$CLOUD/tpus"; for name in *; do [[ ! -e $name ]] || printf '%s\t%s\n' "$name" "$(<"$name/state")"; done ;;
  create) mkdir "$tpu" "$tpu"/{0,1} && echo READY >"$tpu/state" ;;
  delete) mv "$tpu" "$CLOUD/deleted-$$" ;;
  ssh | scp)
    [[ $(<"$tpu/state") == READY* && $(<"$tpu/state") != *MAINTENANCE ]] || exit 1
    for worker in $workers; do
      echo "Attempting to connect to worker $worker..." >&2
      if [[ $verb == scp ]]; then
        cp "${words[@]:0:${#words[@]}-1}" "$tpu/$worker"
      else
        (cd "$tpu/$worker" && HOME=$PWD WORKER=$worker HOSTNAME=w$worker sh -c "$command")
      fi || code=$?
    done
    exit "${code:-0}" ;;
esac
"""
PYTHON = r"""
case "$1 $2 $3" in
  "-m pip install") mkdir -p "${@: -2:1}/bin"; cp "$CLOUD/uv" "${@: -2:1}/bin" ;;
  "-m pip wheel") echo pip >>"$CLOUD/builds"; touch "${@: -2:1}/lexax-1-py3-none-any.whl" ;;
esac
"""
UV = r"""
case $1 in
  build) echo uv >>"$CLOUD/builds"; touch "${@: -2:1}/lexax-1-py3-none-any.whl" ;;
  venv) mkdir -p "${@: -1}/bin"; cp "$CLOUD/bin/python3" "${@: -1}/bin/python" ;;
  pip)
    wanted=${*: -1}
    [[ $wanted != *nowhere* && ($wanted != ./* || -f ${wanted%'[tpu]'}) ]] || exit 1
    printf %s "$wanted" >installed
    cp "$CLOUD/lexax" lexax-tpu/venv/bin ;;
esac
"""
LEXAX = r"""
printf '%s\0' "$@" >arguments
echo >>"$CLOUD/launches-$WORKER"
launch=$(grep -c '' "$CLOUD/launches-$WORKER")
train() {
  trap 'echo saved; exit 143' TERM
  touch "$CLOUD/training-$WORKER"
  for ((step = 0; step < 500; step++)); do [[ ! -e $CLOUD/done ]] || exit 0; sleep 0.02; done
  exit 99
}
await() { until [[ -e $CLOUD/$1 || -e $CLOUD/done ]]; do sleep 0.01; done; }
echo "hello from $WORKER"
source "$CLOUD/job"
"""


class Cloud:
    def __init__(self, root):
        self.root = root
        for folder in ("bin", "tpus", "tmp"):
            (root / folder).mkdir()
        for tool in TOOLS.split():
            (root / "bin" / tool).symlink_to(shutil.which(tool))
        for path, text in {"bin/gcloud": GCLOUD, "bin/python3": PYTHON, "uv": UV, "lexax": LEXAX}.items():
            (root / path).write_text("#!/usr/bin/env bash" + text)
            (root / path).chmod(0o755)
        self.env = {"PATH": root / "bin", "HOME": root, "CLOUD": root, "TMPDIR": root / "tmp"}
        self.homes = [root / "tpus/pod/0", root / "tpus/pod/1"]
        self.write("job", "exit 0")

    def __call__(self, script, *arguments, status=0, place=PLACE, stdin=""):
        command = [FOLDER / script, *place, *arguments]
        options = {"env": self.env, "cwd": self.root, "capture_output": True, "text": True, "timeout": 30}
        finished = subprocess.run(command, input=stdin, **options)
        assert finished.returncode == status, finished.stderr
        return finished

    def write(self, name, text):
        (self.root / name).write_text(text)

    def lines(self, name):
        return (self.root / name).read_text().splitlines() if (self.root / name).exists() else []

    def changes(self):
        return [call for call in self.lines("calls") if call.startswith(("create", "delete"))]

    def launches(self):
        return [len(self.lines(f"launches-{worker}")) for worker in (0, 1)]

    def tpus(self):
        return sorted(os.listdir(self.root / "tpus"))


@pytest.fixture
def cloud(tmp_path, missing):
    if absent := [tool for tool in TOOLS.split() if not shutil.which(tool)]:
        missing(f"the fake workers need {absent}")
    yield Cloud(tmp_path)
    (tmp_path / "done").touch()


@pytest.fixture
def pod(cloud):
    cloud("create.sh", "pod", "--type=v6e-16")
    cloud("install.sh", "pod")
    return cloud


def test_shellcheck_finds_nothing(missing):
    if not shutil.which("shellcheck"):
        missing("shellcheck is not installed")
    command = ["shellcheck", "--external-sources", "--source-path=SCRIPTDIR", *FOLDER.glob("*.sh")]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize("script", USES)
def test_help_and_dry_run_call_nothing(cloud, script):
    assert cloud(script, "--help", place=[]).stdout.startswith(f"Usage: {script} NAME")
    printed = cloud(script, "pod", "--dry-run", *USES[script]).stdout.splitlines()
    assert shlex.split(printed[-1])[:4] == ["gcloud", "compute", "tpus", "tpu-vm"]
    assert not cloud.lines("calls") + cloud.lines("builds")


def test_without_the_fake_there_is_no_gcloud(cloud):
    (cloud.root / "bin/gcloud").unlink()
    assert "gcloud is not on PATH" in cloud("delete.sh", "pod", "--yes", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("create.sh pod", "give --type"),
        ("create.sh pod --type", "needs a value"),
        ("create.sh pod --type --spot", "needs a value"),
        ("create.sh pod --type v9-8", "give --runtime"),
        ("create.sh pod --type v4-8 --spot=false", "takes no value"),
        ("create.sh pod --type v4-8 --create-flag other", "flag of gcloud's"),
        ("install.sh pod --spot", "unknown option"),
        ("install.sh pod --from absent.whl", "not a checkout"),
        ("install.sh pod --from lexax", "not a checkout"),
        ("launch.sh pod", "after --"),
        ("logs.sh pod --worker first", "needs a number"),
        ("watch.sh pod --type v4-8 -- lexax train gpt2 --out runs/a", "gs://"),
        ("watch.sh pod --type v4-8 --interval soon -- python a.py", "needs a number"),
        ("delete.sh --yes", "TPU's name"),
        ("delete.sh --yes pod other", "one TPU"),
        ("delete.sh --yes 'pod*'", "TPU's name"),
        ("delete.sh --yes projects/a/locations/b/nodes/pod", "TPU's name"),
        ("delete.sh --yes pod --zone=all", "one --zone"),
        ("delete.sh pod", "nothing deleted"),
    ],
)
def test_a_mistake_is_refused_before_any_call(cloud, arguments, complaint):
    assert complaint in cloud(*shlex.split(arguments), status=2).stderr
    assert not cloud.lines("calls")


def test_the_place_is_given_or_in_the_environment(cloud):
    assert "--project" in cloud("stop.sh", "pod", place=[], status=2).stderr
    cloud.env |= {"CLOUDSDK_CORE_PROJECT": "lab", "CLOUDSDK_COMPUTE_ZONE": "us-east5-b"}
    cloud("create.sh", "pod", "--type", "v4-8", place=[])
    assert cloud.tpus() == ["pod"]


@pytest.mark.parametrize(
    ("arguments", "flags"),
    [
        (["--type", "v5litepod-8"], ["--accelerator-type=v5litepod-8", "--version=v2-alpha-tpuv5-lite"]),
        (["--type=v9-8", "--runtime=new", "--spot"], ["--accelerator-type=v9-8", "--version=new", "--spot"]),
        (
            ["--type=v4-32", "--create-flag", "--description=Jo's pod"],
            ["--accelerator-type=v4-32", "--version=tpu-ubuntu2204-base", "--description=Jo's pod"],
        ),
    ],
)
def test_create_passes_its_flags(cloud, arguments, flags):
    printed = cloud("create.sh", "pod", "--dry-run", *arguments).stdout
    assert shlex.split(printed)[4:] == ["create", "pod", *flags, *PLACE]


def test_delete_takes_only_the_named_tpu(cloud):
    for name in ("pod", "pod-2"):
        cloud("create.sh", name, "--type=v4-8")
    cloud("delete.sh", "pod", stdin="n\n", status=2)
    cloud("delete.sh", "pod", stdin="y\n")
    assert cloud.tpus() == ["pod-2"]


@pytest.mark.parametrize(
    ("source", "requirement"),
    [
        ("lexax-2-py3-none-any.whl", "./lexax-2-py3-none-any.whl[tpu]"),
        ("git+https://example.invalid/lexax@v1", "lexax[tpu] @ git+https://example.invalid/lexax@v1"),
        ("lexax[tpu] == 2", "lexax[tpu] == 2"),
    ],
)
def test_install_reaches_every_worker(cloud, source, requirement):
    cloud.write("lexax-2-py3-none-any.whl", "")
    cloud("create.sh", "pod", "--type=v6e-16")
    cloud("install.sh", "pod", "--from", source)
    assert [(home / "installed").read_text() for home in cloud.homes] == [requirement] * 2


def test_a_checkout_is_built_with_uv_or_else_pip(pod):
    shutil.copy(pod.root / "uv", pod.root / "bin")
    pod("install.sh", "pod")
    assert pod.lines("builds") == ["pip", "uv"]
    assert not os.listdir(pod.root / "tmp")


def test_arguments_reach_lexax_unchanged(pod):
    pod("launch.sh", "pod", "--", "lexax", *AWKWARD)
    pod("logs.sh", "pod")
    assert [(home / "arguments").read_text().split("\0")[:-1] for home in pod.homes] == [AWKWARD] * 2
    assert not list(pod.root.rglob("ran"))


def test_launch_needs_an_installation(cloud):
    cloud("create.sh", "pod", "--type=v6e-16")
    assert "install.sh" in cloud("launch.sh", "pod", "--", *TRAIN, status=2).stderr


def test_a_job_runs_detached_and_alone_until_it_is_stopped(pod):
    pod.write("job", "train")
    pod("launch.sh", "pod", "--", *TRAIN)
    assert "stop.sh" in pod("launch.sh", "pod", "--", *TRAIN, status=2).stderr
    assert "stop.sh" in pod("install.sh", "pod", status=2).stderr
    assert "another job" in pod(*WATCH, "--", *TRAIN, "--seed=1", status=2).stderr
    assert "exit status" not in pod("logs.sh", "pod", "--no-follow").stdout
    pod("stop.sh", "pod")
    assert pod("logs.sh", "pod", "--worker=1", "--lines=2").stdout == "w1: saved\nw1: --- exit status 143\n"
    assert pod.launches() == [1, 1]


def test_a_launch_that_gcloud_repeats_starts_one_job(pod):
    pod.write("job", "train")
    pod.write("before-ssh-3", '"$0" compute tpus tpu-vm ssh "$@" --project=lab --zone=us-east5-b')
    pod("launch.sh", "pod", "--", *TRAIN)
    pod.write("done", "")
    assert pod("logs.sh", "pod").stdout.count("hello") == 2


def test_logs_follow_until_the_job_ends(pod):
    pod.write("job", "sleep 0.2; echo late")
    pod("launch.sh", "pod", "--", *TRAIN)
    assert {"w0: late", "w1: late"} <= set(pod("logs.sh", "pod").stdout.splitlines())


def after_first_launch(cloud, action):
    """Acts once, between two of watch.sh's looks, when both workers have started."""
    started = "-s $CLOUD/launches-0 && -s $CLOUD/launches-1 && ! -e $CLOUD/acted"
    cloud.write("before-list-each", f'if [[ {started} ]]; then touch "$CLOUD/acted"; {action}; fi')


def test_watch_recreates_after_a_preemption_and_waits_for_capacity(cloud):
    cloud("create.sh", "pod-2", "--type=v4-8")
    cloud.write("tpus/pod-2/state", "PREEMPTED")
    cloud.write("job", "((launch > 1))")  # The first launch crashes, as when a peer vanishes.
    after_first_launch(cloud, 'echo PREEMPTED >"$CLOUD/tpus/pod/state"')
    cloud.write("before-create-3", "echo There is no more capacity in the zone >&2; exit 1")
    cloud.write("before-list-4", "exit 1")
    assert "finished" in cloud(*WATCH, "--", *TRAIN).stderr
    assert cloud.changes()[1:] == ["create pod", "delete pod", "create pod", "create pod"]
    assert (cloud.launches(), cloud.lines("builds"), cloud.tpus()) == ([2, 2], ["pip"], ["pod", "pod-2"])


def test_watch_looks_twice_before_it_calls_a_crash_a_failure(cloud):
    cloud.write("job", "((launch > 1))")
    cloud.write("before-list-3", 'for lock in "$CLOUD"/tpus/pod/?/lexax-tpu/lock; do flock "$lock" true; done')
    cloud.write("before-list-4", 'echo PREEMPTED >"$CLOUD/tpus/pod/state"')
    cloud(*WATCH, "--", *TRAIN)
    assert cloud.launches() == [2, 2]


@pytest.mark.parametrize(("health", "looks"), [("UNHEALTHY_MAINTENANCE", 15), ("TIMEOUT", 1)])
def test_watch_outlasts_an_unhealthy_tpu_and_restarts_the_job_that_it_broke(cloud, health, looks):
    cloud.write("job", "((launch > 1))")
    cloud.write("before-list-3", f'printf "READY\\t{health}" >"$CLOUD/tpus/pod/state"')
    cloud.write(f"before-list-{3 + looks}", 'printf "READY\\tHEALTHY" >"$CLOUD/tpus/pod/state"')
    assert "finished" in cloud(*WATCH, "--", *TRAIN).stderr
    assert (cloud.changes(), cloud.launches()) == (["create pod"], [2, 2])


def test_watch_survives_a_preemption_during_the_first_installation(cloud):
    cloud.write("before-scp-1", 'echo PREEMPTED >"$CLOUD/tpus/pod/state"')
    cloud(*WATCH, "--", *TRAIN)
    assert cloud.changes() == ["create pod", "delete pod", "create pod"]


@pytest.mark.parametrize("ending", ["exit 143", "kill -KILL $PPID"], ids=["signal", "reboot"])
def test_watch_relaunches_an_interrupted_job_on_the_same_tpu(cloud, ending):
    cloud.write(
        "job", f"if ((launch > 1)); then exit; elif ((WORKER)); then train; else await training-1; {ending}; fi"
    )
    cloud(*WATCH, "--", *TRAIN)
    assert (cloud.changes(), cloud.launches()) == (["create pod"], [2, 2])


@pytest.mark.parametrize("status", [1, 2, 137])
def test_watch_ends_with_a_job_that_fails(cloud, status):
    cloud.write("job", f"if ((WORKER)); then await training-0; echo oops; exit {status}; else train; fi")
    assert "w1: oops" in cloud(*WATCH, "--", *TRAIN, status=status).stderr
    assert (cloud.changes(), cloud.launches()) == (["create pod"], [1, 1])
    assert "saved" in cloud.lines("tpus/pod/0/lexax-tpu/log")


def test_watch_adopts_a_running_job(pod):
    pod.write("job", "train")
    pod("launch.sh", "pod", "--", *TRAIN)
    pod.write("before-list-2", 'touch "$CLOUD/done"')
    pod(*WATCH, "--", *TRAIN)
    assert pod.launches() == [1, 1]


def test_watch_ignores_an_earlier_failure(pod):
    pod.write("job", "((launch > 1)) || exit 2")
    pod(*WATCH, "--", *TRAIN, status=2)
    pod(*WATCH, "--", *TRAIN)
    assert pod.launches() == [2, 2]


@pytest.mark.parametrize(
    ("action", "status", "message"),
    [
        (f"{shlex.quote(str(FOLDER))}/stop.sh pod {' '.join(PLACE)} >&2", 143, "stopped"),
        ('mv "$CLOUD/tpus/pod" "$CLOUD/deleted"', 1, "deleted from elsewhere"),
        ('echo STOPPED >"$CLOUD/tpus/pod/state"', 1, "STOPPED"),
        ('echo "exit 255" >"$CLOUD/before-ssh-each"', 1, "ten times"),
    ],
    ids=["stopped", "deleted", "powered off", "unreachable"],
)
def test_watch_leaves_alone_what_is_no_preemption(cloud, action, status, message):
    cloud.write("job", "train")
    after_first_launch(cloud, action)
    assert message in cloud(*WATCH, "--", *TRAIN, status=status).stderr
    assert (cloud.changes(), cloud.launches()) == (["create pod"], [1, 1])


@pytest.mark.parametrize("verb", ["list", "create", "scp"])
def test_watch_does_not_repeat_a_call_that_never_worked(cloud, verb):
    cloud.write(f"before-{verb}-each", "echo PERMISSION_DENIED >&2; exit 1")
    assert "PERMISSION_DENIED" in cloud(*WATCH, "--", *TRAIN, status=2).stderr
    assert sum(call.startswith(verb) for call in cloud.lines("calls")) == 1


def test_watch_does_not_repeat_a_bad_requirement(cloud):
    assert "could not install" in cloud(*WATCH, "--from=git+https://nowhere.invalid", "--", *TRAIN, status=2).stderr
    assert cloud.lines("calls").count("scp lexax-worker.sh") == 1


def test_watch_runs_out_of_restarts(cloud):
    cloud.write("job", "exit 143")
    assert "used up" in cloud(*WATCH, "--restarts=1", "--", *TRAIN, status=1).stderr
    assert cloud.launches() == [2, 2]
