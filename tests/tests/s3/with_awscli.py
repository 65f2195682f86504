"""The AWS CLI's own copy of botocore, driven so that two uploads follow each other on one connection."""

from awscli.clidriver import create_clidriver

s3 = create_clidriver().session.create_client("s3")
s3.put_object(Bucket="app", Key="empty", Body=b"")
assert s3.put_object(Bucket="app", Key="next", Body=b"1").get("ETag") == '"c4ca4238a0b923820dcc509a6f75849b"'
