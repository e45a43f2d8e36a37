"""Saving while training goes on, and one job at a time in a bucket."""

import contextlib
import json
import threading
import time
from urllib.parse import unquote

import fake_gcs
import pytest
from fake_gcs import gcs  # noqa: F401
from toys import read_metrics, topic_lines

from lexax import train, zoo
from lexax.data import UserError
from lexax.data.io.paths import as_path
from lexax.train.engine.storage import checkpoints, lease, uploads
from lexax.zoo.formats import run_folder

pytestmark = pytest.mark.usefixtures("gcs")
RUN = f"{fake_gcs.FakeGCS.url}/run"


def fit(out=RUN, **settings):
    return train.fit("skipgram", topic_lines(200), out, log_every=1, model={"dim": 8}, **settings)


def test_a_run_in_a_bucket_cannot_be_claimed_twice(monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.3)

    def rival(figures):
        if figures["step"] == 1:
            with pytest.raises(UserError, match="another process is training"):
                fit(steps=2)

    fit(steps=2, on_metrics=rival)
    fit(steps=3)
    assert len(read_metrics(as_path(RUN))) == 3


def test_of_rivals_that_start_together_one_wins(monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.3)
    winners, together = [], threading.Barrier(4)

    def compete():
        together.wait()
        with contextlib.suppress(UserError):
            winners.append(lease.Lease(as_path(RUN)))

    threads = [threading.Thread(target=compete) for _ in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert len(winners) == 1
    winners[0].close()


@pytest.mark.parametrize("clock", [-3600, 3600])
def test_a_dead_holders_lease_expires_whatever_its_clock_said(clock, gcs):  # noqa: F811
    gcs.put("run/.lock", json.dumps({"time": time.time() + clock, "renewal_seconds": 0.02}).encode())
    with contextlib.closing(lease.Lease(as_path(RUN))) as held:
        held.check()
    assert "run/.lock" not in gcs.objects


def test_a_process_that_has_lost_its_lease_saves_nothing_more(gcs):  # noqa: F811
    def take_over(figures):
        if figures["step"] == 2:
            gcs.put("run/.lock", b"another's")

    with pytest.raises(UserError, match="has taken over"):
        fit(steps=6, save_every=4, on_metrics=take_over)
    assert run_folder.saved_steps(as_path(RUN)) == [] and gcs.objects["run/.lock"] == b"another's"


def test_training_goes_on_while_a_checkpoint_is_written_in_few_requests(monkeypatch):
    upload, route, went_on, requests = uploads.Uploader._upload, fake_gcs._Handler.route, threading.Event(), []

    def slow_upload(*arguments):
        assert went_on.wait(60)
        upload(*arguments)

    def counted(handler, path):
        requests.append(handler.path)
        return route(handler, path)

    monkeypatch.setattr(uploads.Uploader, "_upload", slow_upload)
    monkeypatch.setattr(fake_gcs._Handler, "route", counted)
    fit(steps=12, save_every=3, on_metrics=lambda figures: figures["step"] == 5 and went_on.set())
    assert 0 < sum("checkpoints/3/" in unquote(path) for path in requests) < 60
    kept = run_folder.saved_steps(as_path(RUN))
    assert kept[-2:] == [9, 12] and len(kept) <= 3 and zoo.load(RUN, 9).vectors.any()


def test_minutes_count_the_checkpoints(tmp_path, monkeypatch):
    time_save, plans = checkpoints.Checkpoints.time_save, []

    def slow(*arguments):
        time_save(*arguments)
        return 2.0, 2.0

    monkeypatch.setattr(checkpoints.Checkpoints, "time_save", slow)
    for out in tmp_path / "run", as_path(RUN):
        fit(out, minutes=0.2, save_every=1)
        plans.append(run_folder.read_config(out)["budget"]["steps"])
        assert not (out / ".rehearsal").exists()
    assert max(plans) <= 4
