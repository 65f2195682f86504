"""Current boto3 against the bucket `app`, which is also mounted under the working directory."""

import io
import os
import random
import ssl
import urllib.parse
import urllib.request
from pathlib import Path

import boto3
from botocore.config import Config

mount = Path("store.mnt/app/main")
s3 = boto3.client("s3", config=Config(signature_version="s3v4"))
tls = ssl.create_default_context(cafile=os.environ["AWS_CA_BUNDLE"])


def get(key, bucket="app"):
    return s3.get_object(Bucket=bucket, Key=key)["Body"].read()


keys = ["100%", "a b", "a&<b>", "a+b", "q?versionId=1", "é/x"]
for key in keys:
    url = s3.generate_presigned_url("put_object", {"Bucket": "app", "Key": key})
    urllib.request.urlopen(urllib.request.Request(url, key.encode(), method="PUT"), context=tls)
    assert get(key) == (mount / key).read_bytes() == key.encode()

# Left alone, boto3 asks for URL encoding and undoes it; the handler takes the request for it away.
plain = boto3.client("s3")
plain.meta.events.register("before-parameter-build.s3.*", lambda params, **_: params.pop("EncodingType", None) and None)
for client in (s3, plain):
    for call in ("list_objects", "list_objects_v2"):
        pages = client.get_paginator(call).paginate(Bucket="app", PaginationConfig={"PageSize": 1})
        assert list(pages.search("Contents[].Key")) == keys
encoded = s3.list_objects_v2(Bucket="app", EncodingType="url")["Contents"]
assert [item["Key"] for item in encoded] == [urllib.parse.quote(key) for key in keys]

for key in keys:
    s3.copy_object(Bucket="app", Key=f"copy/{key}", CopySource={"Bucket": "app", "Key": key})
    url = s3.generate_presigned_url("get_object", {"Bucket": "app", "Key": f"copy/{key}"})
    assert urllib.request.urlopen(url, context=tls).read() == key.encode()
deleted = s3.delete_objects(Bucket="app", Delete={"Objects": [{"Key": f"copy/{key}"} for key in keys]})
assert len(deleted["Deleted"]) == len(keys) and not (mount / "copy").exists()

for size in (0, 12, 20 << 20):
    data = random.Random(size).randbytes(size)
    s3.put_object(Bucket="app", Key="single", Body=data)
    s3.upload_fileobj(io.BytesIO(data), "app", "managed", {"ChecksumAlgorithm": "SHA256"})
    s3.copy({"Bucket": "app", "Key": "managed"}, "app", "copied")
    for key in ("single", "managed", "copied"):
        assert (mount / key).read_bytes() == data == get(key)

wanted = ["ETag", "Checksum", "ObjectParts", "ObjectSize"]
attributes = s3.get_object_attributes(Bucket="app", Key="managed", ObjectAttributes=wanted)
assert attributes["ETag"].endswith("-3") and attributes["Checksum"]["ChecksumSHA256"].endswith("-3")
assert sum(part["Size"] for part in attributes["ObjectParts"]["Parts"]) == attributes["ObjectSize"] == len(data)
assert s3.get_object(Bucket="app", Key="managed", PartNumber=3)["Body"].read() == data[16 << 20 :]

s3.create_bucket(Bucket="app--first")
s3.put_object(Bucket="app--first", Key="only-here", Body=b"1")
s3.meta.events.register(
    "before-sign.s3.CreateBucket", lambda request, **_: request.headers.add_header("x-ramet-from", "first")
)
s3.create_bucket(Bucket="app--second")
assert get("only-here", "app--second") == b"1"
