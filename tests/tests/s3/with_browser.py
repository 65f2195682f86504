"""Chromium on a page of another origin, with links and forms that boto3 signs for the bucket `app`."""

import http.server
import shutil
import threading
from pathlib import Path

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from playwright.sync_api import sync_playwright

mount = Path("store.mnt/app/main")
s3 = boto3.client("s3", config=Config(signature_version="s3v4"))
Path("site").mkdir()
site = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=site.serve_forever, daemon=True).start()
origin = f"http://127.0.0.1:{site.server_port}"

PUT = """url => fetch(url, {method: "PUT", body: new Uint8Array([104, 105]), headers: {"x-trace": "1"}})
    .then(answer => [answer.status, answer.headers.get("etag")], () => "blocked")"""
POST = """async ([{url, fields}, size]) => {
    const form = new FormData();
    for (const name in fields) form.append(name, fields[name]);
    form.append("file", new Blob(["x".repeat(size)]), "é 1.txt");
    const answer = await fetch(url, {method: "POST", body: form});
    return `${answer.status} ${await answer.text()}`;
}"""


def tags(key, bucket="app"):
    found = s3.get_object_tagging(Bucket=bucket, Key=key)["TagSet"]
    return {tag["Key"]: tag["Value"] for tag in found}


with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.goto(f"{origin}/site/")

    def put(key):
        link = s3.generate_presigned_url("put_object", {"Bucket": "app", "Key": key})
        return page.evaluate(PUT, link)

    def post(size, lifetime=60, **changed):
        tagging = "<Tagging><TagSet><Tag><Key>by</Key><Value>form</Value></Tag></TagSet></Tagging>"
        fields = {"x-amz-meta-who": "me", "success_action_status": "201", "tagging": tagging}
        conditions = [{name: value} for name, value in fields.items()]
        conditions.append(["content-length-range", 2, 5 << 20])
        form = s3.generate_presigned_post("app", "in/${filename}", fields, conditions, lifetime)
        form["fields"].update(changed)
        return page.evaluate(POST, [form, size])

    assert put("link") == [200, s3.head_object(Bucket="app", Key="link")["ETag"]]
    assert post(5 << 20).startswith("201 <PostResponse><Bucket>app</Bucket><Key>in/é 1.txt</Key>")
    for refused, code in [
        (post(1), "EntityTooSmall"),
        (post((5 << 20) + 1), "EntityTooLarge"),
        (post(9, lifetime=-1), "expired"),
        (post(9, key="out"), "The field key"),
        (post(9, extra="1"), "no condition on the field extra"),
        (post(9, **{"x-amz-signature": "0" * 64}), "SignatureDoesNotMatch"),
    ]:
        assert code in refused, refused
    assert (mount / "in/é 1.txt").read_bytes() == b"x" * (5 << 20)
    assert s3.head_object(Bucket="app", Key="in/é 1.txt")["Metadata"] == {"who": "me"}
    assert tags("in/é 1.txt") == {"by": "form"} and not (mount / "out").exists()

    for origins, headers, outcome in [
        (["https://*.example.com"], ["*"], "blocked"),
        (["http://127.0.0.1:*"], [], "blocked"),
        ([origin], ["X-*"], [200, None]),
    ]:
        rule = {"AllowedOrigins": origins, "AllowedMethods": ["PUT"], "AllowedHeaders": headers}
        s3.put_bucket_cors(Bucket="app", CORSConfiguration={"CORSRules": [rule]})
        assert not (mount / "ruled").exists()
        assert put("ruled") == outcome

assert s3.get_bucket_cors(Bucket="app")["CORSRules"] == [rule]
s3.delete_bucket_cors(Bucket="app")
with pytest.raises(ClientError, match="NoSuchCORSConfiguration"):
    s3.get_bucket_cors(Bucket="app")

(mount / "plain").write_text("from the mount")
before = s3.head_object(Bucket="app", Key="plain")
s3.put_object_tagging(Bucket="app", Key="plain", Tagging={"TagSet": [{"Key": "é&", "Value": "= +"}]})
after = s3.get_object(Bucket="app", Key="plain")
assert [after[name] for name in ("ETag", "LastModified", "TagCount")] == [before["ETag"], before["LastModified"], 1]
source = {"Bucket": "app", "CopySource": "app/plain"}
s3.copy_object(Key="kept", MetadataDirective="REPLACE", **source)
s3.copy_object(Key="other", TaggingDirective="REPLACE", Tagging="a=1&b", **source)
s3.create_bucket(Bucket="app--fork")
s3.delete_object_tagging(Bucket="app", Key="plain")
assert tags("kept") == tags("plain", "app--fork") == {"é&": "= +"}
assert (tags("other"), tags("plain")) == ({"a": "1", "b": ""}, {})
with pytest.raises(ClientError, match="InvalidTag"):
    s3.put_object(Bucket="app", Key="plain", Tagging="a=1&a=2")
with pytest.raises(ClientError, match="whole volume"):
    s3.delete_bucket_cors(Bucket="app--fork")
