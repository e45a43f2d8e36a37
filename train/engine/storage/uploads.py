"""One host's checkpoints in a bucket: written to its disk, and then uploaded with one request for each file.

Orbax would make some 170 requests to write one there, and rewrite one object more often than a bucket allows.
"""

import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import orbax.checkpoint as ocp
import tensorstore

from ....data.io.cache import cache_folder
from ....data.types import Json
from ....zoo.formats.run_folder import COMMIT

type Rank = Callable[[dict[str, Json]], tuple[float, float]]


class Uploader:
    """Saves like Orbax's manager, and keeps the two latest checkpoints and the one of highest `rank`.

    `kept` has the records of those already in `folder`. `check` raises if another process has taken over the run.
    """

    def __init__(self, folder: Path, kept: dict[int, dict[str, Json]], rank: Rank, check: Callable[[], None]) -> None:
        self._kept, self._rank, self._check = kept, rank, check
        self._bucket = tensorstore.KvStore.open(f"{folder}/").result()
        self._disk = Path(tempfile.mkdtemp(dir=cache_folder("data"))).resolve()
        self._manager = ocp.CheckpointManager(self._disk, options=ocp.CheckpointManagerOptions(best_fn=rank))
        self._thread, self._pending = ThreadPoolExecutor(1), list[Future[None]]()

    def save(self, step: int, *, args: ocp.args.Composite, metrics: dict[str, Json], force: bool) -> None:
        self._manager.save(step, args=args, metrics=metrics, force=force)
        self._pending.append(self._thread.submit(self._upload, step, metrics))

    def wait_until_finished(self) -> None:
        while self._pending:
            self._pending.pop().result()

    def close(self) -> None:
        try:
            self.wait_until_finished()
        finally:
            self._manager.close()
            shutil.rmtree(self._disk)

    def _upload(self, step: int, metrics: dict[str, Json]) -> None:
        self._manager.wait_until_finished()
        root = self._disk / str(step)

        def put(file: Path) -> None:
            self._bucket.write(file.relative_to(self._disk).as_posix(), file.read_bytes()).result()

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(put, (file for file in root.rglob("*") if file.is_file() and file != root / COMMIT)))
        self._check()
        self._bucket.write(f"{step}/{COMMIT}", b"").result()
        shutil.rmtree(root)

        self._kept[step] = metrics
        newest_first = sorted(self._kept, reverse=True)
        best = max(newest_first, key=lambda each: self._rank(self._kept[each]))
        for old in set(newest_first[2:]) - {best}:
            # Without its mark, a checkpoint that is half deleted is never read.
            self._bucket.write(f"{old}/{COMMIT}", None).result()
            (self._bucket / f"{old}/").delete_range(tensorstore.KvStore.KeyRange()).result()
            del self._kept[old]
