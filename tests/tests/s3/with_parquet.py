"""pyarrow, and DuckDB through it, against the bucket `app`, which is also mounted under the working directory."""

import os

import duckdb
import pyarrow
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet

mount = "store.mnt/app/main"
s3 = pyarrow.fs.S3FileSystem(
    access_key=os.environ["AWS_ACCESS_KEY_ID"],
    secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
    region=os.environ["AWS_REGION"],
    endpoint_override=os.environ["AWS_ENDPOINT_URL"],
)
database = duckdb.connect(config={"autoinstall_known_extensions": False})

for rows in (300_000, 200_000):
    table = pyarrow.table({"n": range(rows), "part": [n % 3 for n in range(rows)]})
    pyarrow.parquet.write_to_dataset(table, f"{mount}/runs", ["part"], existing_data_behavior="delete_matching")
    runs = pyarrow.dataset.dataset("app/runs", filesystem=s3, partitioning="hive")
    assert database.sql("select count(*), sum(n) from runs").fetchall() == [(rows, sum(range(rows)))]

pyarrow.parquet.write_table(table, "app/back/table.parquet", filesystem=s3)
assert pyarrow.parquet.read_table(f"{mount}/back/table.parquet") == table
