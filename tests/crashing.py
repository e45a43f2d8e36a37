"""`python crashing.py FAULTS TRAIN_ARGUMENTS...`: train unbroken, and then through each fault.

Every attempt is a process forked from this one, which spares it the imports. How they ended is printed as JSON.
"""

import importlib
import json
import os
import random
import re
import resource
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path

import jax

from lexax import zoo
from lexax.data.batching import prefetch
from lexax.train import fitting, main  # noqa: F401
from lexax.train.engine import runtime
from lexax.zoo.formats import run_folder

# For each part of a run: a pattern for the calls to the file system that it makes, and about how many it makes.
PHASES = {
    "caching": (r"data/\w+\.partial", 5),
    "starting": (r"\.partial-", 4),
    "stepping": (r"^open .*/metrics\.jsonl", 6),
    "saving": (r"^(?!os\.(scandir|listdir)).*orbax-checkpoint-tmp", 40),
    "deleting": (r"^os\.(remove|rmdir) \('[^/]*',", 14),
}


def at(phase, count, act):
    """Calls `act` at one of a phase's calls to the file system."""

    def hook(event, arguments):
        nonlocal count
        if event.startswith(("open", "os.")) and re.search(PHASES[phase][0], f"{event} {arguments}"):
            count -= 1
            if count == 0:
                act()

    return lambda: sys.addaudithook(hook)


def signal_after(seconds, number):
    send = os.kill, (os.getpid(), number)
    threading.Timer(seconds, *send).start() if seconds else send[0](*send[1])


def attempt(out, prepare=lambda: None):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        runtime.set_up()
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        if run_folder.saved_steps(Path(out)):
            zoo.load_variables(out)  # Whatever the last attempt left must open.
        prepare()
        main(["train", *sys.argv[2:], "--out", out])
        Path("imported").write_text(" ".join(name for name in sys.modules if name.startswith("lexax.")))
    except SystemExit as exit:
        os._exit(exit.code)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def kills():
    chance = random.Random(os.environ.get("SEED", "0"))
    for phase in ["caching", "starting", *chance.sample([*PHASES, "saving"] * 3, 18)]:
        if phase == "caching":
            for entry in Path(os.environ["LEXAX_CACHE"], "data").glob("?" * 32):
                shutil.rmtree(entry)
        # A delay lands inside the writes of other threads, and of C++.
        delay = chance.choice([0, chance.uniform(0, 0.03)]) if phase in ("stepping", "saving") else 0
        most = 2 if phase == "starting" else PHASES[phase][1]
        yield at(phase, chance.randint(1, most), lambda delay=delay: signal_after(delay, signal.SIGKILL))


def full_disk():
    yield at("stepping", 9, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000)))


def ctrl_c():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with it ignored.
    yield at("saving", 20, lambda: signal_after(0, signal.SIGINT))


prefetch.has_tensorflow = lambda: False  # It does not survive a fork.
endings = {"unbroken": attempt("unbroken")}
for name in Path("imported").read_text().split():  # What a run imports lazily need not be imported by each attempt.
    importlib.import_module(name)
for fault in sys.argv[1].split(","):
    endings[fault] = [attempt(fault, prepare) for prepare in globals()[fault]()]
    endings[f"{fault} left"] = run_folder.saved_steps(Path(fault))
    endings[f"{fault} resumed"] = attempt(fault)
print(json.dumps(endings))
