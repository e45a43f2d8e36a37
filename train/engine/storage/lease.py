"""The lock on a run in a bucket. A bucket has no locks, so this is an object that its holder keeps rewriting."""

import json
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path

import tensorstore

from ....data.errors import UserError

LOCK = ".lock"
RENEWAL_SECONDS = 5
_RENEWALS_TO_EXPIRE = 12


class Lease:
    """Every write names the version that it replaces, so only one of two processes succeeds, whatever their clocks."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._writing, self._closing = folder, threading.Lock(), threading.Event()
        self._holder = secrets.token_hex()
        self._store = tensorstore.KvStore.open(f"{folder}/").result()
        found = self._store.read(LOCK).result()
        self._version = found.stamp.generation
        if found.state == "value":
            self._wait_for_expiry(json.loads(found.value))
        if not self._write():
            raise self._taken()
        self._renewing = threading.Thread(target=self._renew, daemon=True)
        self._renewing.start()

    def check(self) -> None:
        """Call it before writing to the run. A process that was paused or offline for long may have lost the lease."""
        if not self._write():
            raise UserError(f"another process has taken over {self._folder}, so this one saves nothing more")

    def close(self) -> None:
        self._closing.set()
        self._renewing.join()
        with suppress(ValueError):  # It expires in any case.
            self._store.write(LOCK, None, if_equal=self._version).result()

    def _wait_for_expiry(self, held: dict[str, float]) -> None:
        """A holder that was killed leaves its lease behind. A running one renews it."""
        lifetime = _RENEWALS_TO_EXPIRE * held["renewal_seconds"]
        deadline = time.monotonic() + min(lifetime, held["time"] + lifetime - time.time())
        while time.monotonic() < deadline:
            time.sleep(held["renewal_seconds"] / 5)
            if self._store.read(LOCK).result().stamp.generation != self._version:
                raise self._taken()

    def _write(self) -> bool:
        with self._writing:
            content = json.dumps({"holder": self._holder, "time": time.time(), "renewal_seconds": RENEWAL_SECONDS})
            if not (version := self._store.write(LOCK, content, if_equal=self._version).result().generation):
                # An earlier write may have arrived although its answer was lost.
                found = self._store.read(LOCK).result()
                version = found.stamp.generation if self._holder.encode() in found.value else b""
            self._version = version or self._version
            return bool(version)

    def _renew(self) -> None:
        while not self._closing.wait(RENEWAL_SECONDS):
            with suppress(ValueError):  # The network may be back before the lease expires.
                self._write()

    def _taken(self) -> UserError:
        return UserError(f"another process is training in {self._folder}")
