"""A bucket on loopback, with as much of Cloud Storage's JSON API as gcsfs and TensorStore use.

Import the fixture `gcs` into a test module. It sets this process's environment, which subprocesses inherit.
"""

import itertools
import json
import os
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

BUCKET = "bucket"
_TIME = "2020-01-01T00:00:00.000Z"


class FakeGCS(ThreadingHTTPServer):
    """Holds `gs://bucket`, and refuses access to any other."""

    request_queue_size = 128
    url = f"gs://{BUCKET}"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects = {}
        self.lock = threading.RLock()
        self.generations, self.uploads, self.numbers = {}, {}, itertools.count(1)
        host = f"127.0.0.1:{self.server_port}"
        self.address = f"http://{host}"
        self.environment = {
            # gcsfs: no credentials, no gRPC call about the kind of bucket, and no probe of where it is running.
            "STORAGE_EMULATOR_HOST": self.address,
            "FSSPEC_GCS": '{"token": "anon"}',
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "GCSFS_NO_TELEMETRY": "true",
            # TensorFlow's client knows no emulator.
            "EPATH_USE_TF": "0",
            # TensorStore takes this token before it looks for any other.
            "TENSORSTORE_GCS_HTTP_URL": self.address,
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "fake",
            # Orbax asks Google itself about the kind of bucket. With an empty key file it gives up before it connects.
            "GOOGLE_APPLICATION_CREDENTIALS": os.devnull,
            "NO_GCE_CHECK": "true",
            **dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"], host),
        }

    def put(self, name, content):
        """Stores an object, and gives its `gs://` path."""
        with self.lock:
            self.objects[name], self.generations[name] = content, next(self.numbers)
        return f"{self.url}/{name}"

    def describe(self, name):
        numbers = {"size": len(self.objects[name]), "generation": self.generations[name], "metageneration": 1}
        about = {"kind": "storage#object", "bucket": BUCKET, "name": name, "timeCreated": _TIME, "updated": _TIME}
        return about | {key: str(number) for key, number in numbers.items()}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status, content, headers = self.route(url.path)
        if isinstance(content, dict):
            content, headers = json.dumps(content).encode(), headers | {"Content-Type": "application/json"}
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def handle(self):
        with suppress(ConnectionError):  # gcsfs asks two questions at once, and hangs up on the slower.
            super().handle()

    def log_message(self, *_):
        pass

    def route(self, path):
        if not (match := re.fullmatch(r"(/upload|/download)?/storage/v1/b/([^/]+)(/o)?/?([^/]*)(.*)", path)):
            return _error(404, "Not Found")
        kind, bucket, of_objects, name, action = match.groups()
        if bucket != BUCKET:
            return _error(401, f"Anonymous caller does not have access to {bucket}")
        if not of_objects:
            return 200, {"kind": "storage#bucket", "name": BUCKET}, {}
        if kind == "/upload":
            return self.upload()
        return self.use(unquote(name), action) if name else self.listing()

    def listing(self):
        prefix, delimiter = self.query.get("prefix", ""), self.query.get("delimiter")
        first, end = self.query.get("startOffset", ""), self.query.get("endOffset", "\U0010ffff")
        items, folders = [], set()
        for name in sorted(name for name in self.server.objects if name.startswith(prefix) and first <= name < end):
            if delimiter and (cut := name.find(delimiter, len(prefix))) >= 0:
                folders.add(name[: cut + 1])
            else:
                items.append(self.server.describe(name))
        return 200, {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}, {}

    def use(self, name, action):
        server = self.server
        if name not in server.objects:
            return _error(404, f"No such object: {BUCKET}/{name}")
        if refusal := self.unmet_condition(name):
            return refusal
        if self.command == "DELETE":
            del server.objects[name], server.generations[name]
            return 204, b"", {}
        if action:
            server.put(target := unquote(action.rpartition("/")[2]), server.objects[name])
            if action.startswith("/rewriteTo"):
                return 200, {"done": True, "resource": server.describe(target)}, {}
            del server.objects[name], server.generations[name]
            return 200, server.describe(target), {}
        return self.download(name) if self.query.get("alt") == "media" else (200, server.describe(name), {})

    def download(self, name):
        content, headers = self.server.objects[name], {"x-goog-generation": self.server.generations[name]}
        if "Range" not in self.headers:
            return 200, content, headers
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        span = (
            range(len(content))[int(first) : int(last or len(content)) + 1]
            if first
            else range(len(content))[-int(last) :]
        )
        if not span:
            return _error(416, "The requested range cannot be satisfied")
        headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{len(content)}"
        return 206, content[span.start : span.stop], headers

    def upload(self):
        server, kind = self.server, self.query.get("uploadType")
        if kind == "media":
            return self.store(self.query["name"], self.body)
        if kind == "multipart":
            _, about, rest = self.body.split(b"\n\n", 2)
            return self.store(json.loads(about.split(b"\n")[0])["name"], rest.rpartition(b"\n--")[0])
        if kind == "resumable":
            server.uploads[number := str(next(server.numbers))] = json.loads(self.body)["name"], bytearray()
            return 200, b"", {"Location": f"{server.address}/upload/storage/v1/b/{BUCKET}/o?upload_id={number}"}
        name, content = server.uploads[self.query["upload_id"]]
        content += self.body
        if self.headers["Content-Range"].endswith("/*"):
            return 308, b"", {"Range": f"bytes=0-{len(content) - 1}"}
        del server.uploads[self.query["upload_id"]]
        return self.store(name, bytes(content))

    def store(self, name, content):
        if refusal := self.unmet_condition(name):
            return refusal
        self.server.put(name, content)
        return 200, self.server.describe(name), {}

    def unmet_condition(self, name):
        generation = str(self.server.generations.get(name, 0))
        if self.query.get("ifGenerationMatch", generation) != generation:
            return _error(412, "Precondition Failed")
        return (304, b"", {}) if self.query.get("ifGenerationNotMatch") == generation else None


def _error(status, message):
    return status, {"error": {"code": status, "message": message}}, {}


@pytest.fixture
def gcs(monkeypatch):
    """An empty bucket at `gcs.url`, with `gcs.put(name, content)`, `gcs.objects` and `gcs.environment`."""
    with FakeGCS() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        import fsspec
        import gcsfs
        from etils import epath

        # These three read the environment once, perhaps before it was set.
        fsspec.register_implementation("gcs", gcsfs.core.GCSFileSystem, clobber=True)
        monkeypatch.setitem(fsspec.config.conf, "gcs", {"token": "anon"})
        epath.gpath._is_tf_installed.cache_clear()

        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
