"""Writes one small root in every form that `vm create` takes, and then serves it as a registry on loopback."""

import base64
import gzip
import hashlib
import http.server
import io
import json
import os
import tarfile
import urllib.parse


def entry(name, data=None, **fields):
    info = tarfile.TarInfo(name)
    info.size, info.mode = len(data or b""), 0o644
    for key, value in fields.items():
        setattr(info, key, value)
    return info, None if data is None else io.BytesIO(data)


def archive(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        for info, data in entries:
            tar.addfile(info, data)
    return out.getvalue()


def write(path, data):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)


def blob(data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    digest = hashlib.sha256(data).hexdigest()
    write(f"layout/blobs/sha256/{digest}", data)
    return {"digest": f"sha256:{digest}", "size": len(data)}


DIRECTORY = {"type": tarfile.DIRTYPE, "mode": 0o755}
lower = archive(
    entry("usr/lib", **DIRECTORY),
    entry("lib", type=tarfile.SYMTYPE, linkname="/usr/lib"),
    entry("usr/su", b"su", mode=0o4755, pax_headers={"SCHILY.xattr.user.note": "kept"}),
    entry("usr/same", type=tarfile.LNKTYPE, linkname="usr/su"),
    entry('home/a "b"', b"private", mode=0, uid=70000, gid=42),
    entry("dev/null", type=tarfile.CHRTYPE, devmajor=1, devminor=3, mode=0o666),
    entry("etc/deleted/deep", b"old"),
    entry("etc/version", b"old"),
    entry("opaque/old", b"old"),
)
upper = archive(
    entry("etc/.wh.deleted", b""),
    entry("etc/version", b"new"),
    entry("opaque/new", b"new"),
    entry("opaque/.wh..wh..opq", b""),
    entry("lib/through-link", b"new"),
)
config = {"os": "linux", "architecture": "amd64", "config": {"Env": ["FROM=image"]}}

unfinished = upper[: -(-len(upper.rstrip(b"\0")) // 512) * 512]
manifest = blob({"config": blob(config), "layers": [blob(gzip.compress(lower)), blob(unfinished)]})
foreign = {"digest": "sha256:00", "platform": {"os": "linux", "architecture": "arm64"}}
index = json.dumps({"manifests": [foreign, manifest]}).encode()
write("layout/index.json", index)
write("layout/oci-layout", b"{}")
saved = [{"Config": "config.json", "Layers": ["1/layer.tar", "2/layer.tar"]}]
files = {"1/layer.tar": lower, "2/layer.tar": upper}
files |= {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(saved).encode()}
write("saved.tar", archive(*(entry(name, data) for name, data in files.items())))
both = [saved[0] | {"RepoTags": ["a:1"]}, {"Config": "other.json", "Layers": [], "RepoTags": ["b:2"]}]
files["manifest.json"] = json.dumps(both).encode()
write("several.tar", archive(*(entry(name, data) for name, data in files.items())))
named = [
    image | {"annotations": {"org.opencontainers.image.ref.name": name}}
    for name, image in [("a", manifest), ("b", blob({}))]
]
write("several/index.json", json.dumps({"manifests": named}).encode())
write("several/oci-layout", b"{}")
write("root.tar.gz", gzip.compress(lower))
write("climbing.tar", archive(entry("../escaped", b"x")))
write("deep.tar", archive(entry("d/" * 20_000 + "f", b"x")))
escape = entry("out", type=tarfile.SYMTYPE, linkname=os.getcwd())
write("linking.tar", archive(escape, entry("out/escaped", b"x")))


class Registry(http.server.BaseHTTPRequestHandler):
    """`team/private` needs a login. `team/busy` turns away every other request, and `team/full` all of them."""

    busy_requests = 0

    def do_POST(self):
        form = dict(urllib.parse.parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        wanted = {"grant_type": "refresh_token", "refresh_token": "identity", "service": "test"}
        granted = wanted.items() <= form.items() and form["client_id"] and "team/private" in form["scope"]
        self.answer(*((200, b'{"access_token": "granted"}') if granted else (401, b"")))

    def do_GET(self):
        name = self.path.rsplit("/", 1)[1].replace(":", "/")
        Registry.busy_requests += "busy" in self.path
        if "full" in self.path or "busy" in self.path and Registry.busy_requests % 2:
            self.answer(429, b"")
        elif self.path.startswith("/token?") and "team%2F" in self.path:
            is_known = self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:word").decode()
            self.answer(*((200, b'{"token": "granted"}') if is_known or "private" not in self.path else (401, b"")))
        elif self.headers["Authorization"] != "Bearer granted":
            self.answer(401, b"")
        elif name == "v1" or os.path.exists(f"layout/blobs/{name}"):
            self.answer(200, index if name == "v1" else open(f"layout/blobs/{name}", "rb").read())
        else:
            self.answer(404, b"")

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("WWW-Authenticate", f'Bearer realm="http://{self.headers["Host"]}/token",service="test"')
        self.send_header("Retry-After", "0")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = http.server.HTTPServer(("127.0.0.1", 0), Registry)
print(server.server_port, flush=True)
server.serve_forever()
