import io
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from columnar_ingest import Store, Verdict
from columnar_ingest.errors import ConfigurationError, ConflictError, MissingPartitionError, StoreError
from columnar_ingest.store import layout, s3
from columnar_ingest.store.footer import Footer, TierDetails
from columnar_ingest.store.partitions import Partition, Partitions, RowWriter

KEY, DAY = "acme/us/raw/search", date(2026, 3, 1)


def commit(partitions, value, *, replacing=None, verdict=Verdict.COMPLETE, before=lambda: None):
    footer = Footer(verdict, inputs={"other": "abc"}, details=TierDetails(reasons=[str(value)]))
    with partitions.draft(KEY, DAY) as draft:
        draft.frame(pl.DataFrame({"value": [value] * 3}))
        draft.frame(pl.DataFrame({"note": [value]}), "notes")
        before()
        draft.commit(footer, replacing=replacing)
    return footer


def overwrite(partitions, frame):
    footer = Footer(Verdict.COMPLETE)
    with partitions.draft(KEY, DAY) as draft:
        draft.frame(frame)
        draft.frame(pl.DataFrame({"note": [1]}), "notes")
        draft.overwrite(footer)
    return footer


def values(partitions):
    return Store(partitions.location).scan(KEY, day=DAY).collect()["value"].to_list()


def test_a_partition_comes_back_with_its_footer_and_tables(any_store):
    partitions = Partitions(any_store)
    written = commit(partitions, "a", verdict=Verdict.SHORT)
    read = partitions.footer(KEY, DAY)
    assert vars(read) == vars(written) | {"rows": 3}
    assert partitions.table(KEY, DAY, read, "notes").rows() == [("a",)]
    assert (partitions.listing(), values(partitions)) == ({KEY: [DAY]}, ["a"] * 3)


def test_superseded_raw_is_copied_on_a_disk_without_hard_links(tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr("pathlib.Path.hardlink_to", refuse)
    test_superseded_raw_is_kept(str(tmp_path))


def test_superseded_raw_is_kept(any_store):
    partitions = Partitions(any_store)
    first = commit(partitions, "a")
    commit(partitions, "b", replacing=first)
    assert values(partitions) == ["b"] * 3
    assert partitions.table(KEY, DAY, first, layout.DATA)["value"].to_list() == ["a"] * 3


def test_a_commit_that_is_tried_again_keeps_every_version_as_it_was(tmp_path, monkeypatch):
    partitions, link, others = Partitions(tmp_path), Path.hardlink_to, []
    first = commit(partitions, "a")

    def overtaken(copy, target):
        link(copy, target)
        monkeypatch.undo()
        others.append(commit(partitions, "b", replacing=first))

    monkeypatch.setattr(Path, "hardlink_to", overtaken)
    with partitions.draft(KEY, DAY) as draft:
        draft.frame(pl.DataFrame({"value": ["c"]}))
        with pytest.raises(ConflictError):
            draft.commit(footer := Footer(Verdict.COMPLETE), replacing=first)
        draft.commit(footer, replacing=others[0])
    kept = [partitions.table(KEY, DAY, one, layout.DATA)["value"][0] for one in (first, *others)]
    assert (kept, values(partitions)) == (["a", "b"], ["c"])


def test_whoever_holds_a_rebuilt_tiers_old_footer_still_finds_its_tables(any_store):
    partitions = Partitions(any_store)
    first = overwrite(partitions, pl.DataFrame({"value": [1]}))
    overwrite(partitions, pl.DataFrame({"value": [2]}))
    assert (values(partitions), partitions.table(KEY, DAY, first, "notes").rows()) == ([2], [(1,)])


@pytest.mark.parametrize("exists", [False, True])
def test_of_writers_that_saw_the_same_version_exactly_one_wins(any_store, exists):
    partitions, writers = Partitions(any_store), 4
    seen = commit(partitions, "old") if exists else None
    barrier, swap = threading.Barrier(writers), partitions.blobs.swap

    def swap_together(*arguments, **options):
        barrier.wait()
        swap(*arguments, **options)

    partitions.blobs.swap = swap_together
    with ThreadPoolExecutor(writers) as pool:
        tries = {str(n): pool.submit(commit, partitions, str(n), replacing=seen) for n in range(writers)}
    [winner] = [name for name, one in tries.items() if one.exception() is None]
    assert all(isinstance(one.exception(), ConflictError) for name, one in tries.items() if name != winner)
    assert values(partitions) == [winner] * 3
    assert partitions.table(KEY, DAY, partitions.footer(KEY, DAY), "notes").item() == winner


def test_a_large_upload_is_conditional_too(s3_store, monkeypatch, tmp_path):
    monkeypatch.setattr(s3, "PART_BYTES", 5 * 2**20)
    blobs, content, file = Partitions(s3_store).blobs, os.urandom(6 * 2**20), tmp_path / "big"
    file.write_bytes(content)
    blobs.swap("big", file, tag=None, keep_as=None)
    file.write_bytes(content[::-1])
    with pytest.raises(ConflictError):
        blobs.swap("big", file, tag=None, keep_as=None)
    assert blobs.open("big").file.read() == content


def test_a_write_that_fails_leaves_the_old_partition(any_store):
    partitions = Partitions(any_store)
    overwrite(partitions, pl.DataFrame({"value": [1]}))
    with pytest.raises(pl.exceptions.InvalidOperationError):
        overwrite(partitions, pl.LazyFrame({"value": ["1", "x"]}).cast(pl.Int64))
    assert values(partitions) == [1]


def test_a_writer_that_is_killed_leaves_the_old_partition_and_its_scratch_is_cleared(tmp_path):
    partitions = Partitions(tmp_path)
    first = commit(partitions, "a")
    script = f"""
import datetime, os, pyarrow as pa
from columnar_ingest.store.partitions import Partitions
with Partitions({str(tmp_path)!r}).draft({KEY!r}, {DAY!r}) as draft:
    writer = draft.rows(pa.schema({{"value": pa.string()}}))
    for _ in range(3):
        writer.append({{"value": "x" * 5_000_000}})
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert values(partitions) == ["a"] * 3
    assert list(tmp_path.glob("_tmp/*/*"))
    commit(partitions, "b", replacing=first)
    assert not list(tmp_path.glob("_tmp/*/*"))


def test_an_open_partition_never_mixes_versions(any_store):
    partitions = Partitions(any_store)
    old = pl.DataFrame({"value": [os.urandom(200).hex() for _ in range(2000)]})
    overwrite(partitions, old)
    with partitions.open(KEY, DAY) as partition:
        overwrite(partitions, old.reverse())
        if any_store.startswith("s3://"):
            with pytest.raises(ConflictError, match="replaced"):
                partition.read()
        else:
            assert partition.read().equals(old)


def test_row_groups_are_bounded_by_bytes(tmp_path):
    writer = RowWriter(tmp_path / "rows", pa.schema({"body": pa.binary()}))
    for size in (3, 3, 3, 20, 1, 1):
        writer.append({"body": bytes(size * 2**20)})
    writer.close()
    metadata = pq.read_metadata(tmp_path / "rows")
    assert [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)] == [2, 1, 1, 2]


def test_other_tools_read_the_layout_with_a_plain_glob(tmp_path):
    partitions = Partitions(tmp_path)
    commit(partitions, "b", replacing=commit(partitions, "a"))
    assert [file.relative_to(tmp_path / KEY) for file in (tmp_path / KEY).rglob("*.*")] == [
        Path("day=2026-03-01/data.parquet")
    ]
    files = f"{tmp_path}/**/search/day=*/*.parquet"
    assert duckdb.sql(f"select distinct value, day from '{files}'").fetchall() == [("b", DAY)]
    footer = json.loads(pl.read_parquet_metadata(tmp_path / layout.data_path(KEY, DAY))["columnar_ingest"])
    assert (footer["format"], footer["verdict"], footer["inputs"]) == (1, "complete", {"other": "abc"})


@pytest.mark.parametrize(
    ("metadata", "message"), [({"columnar_ingest": '{"format": 2}'}, "Upgrade"), (None, "not written by")]
)
def test_a_file_that_we_cannot_vouch_for_is_named(tmp_path, metadata, message):
    pl.DataFrame({"a": [1]}).write_parquet(tmp_path / layout.data_path(KEY, DAY), metadata=metadata, mkdir=True)
    with pytest.raises(StoreError, match=message):
        Partitions(tmp_path).footer(KEY, DAY)


def test_a_damaged_tier_is_named_and_can_be_rebuilt(tmp_path):
    partitions = Partitions(tmp_path)
    overwrite(partitions, pl.DataFrame({"value": [1]}))
    (tmp_path / layout.data_path(KEY, DAY)).write_bytes(b"damaged")
    with pytest.raises(StoreError, match=r"data\.parquet cannot be read"):
        partitions.footer(KEY, DAY)
    overwrite(partitions, pl.DataFrame({"value": [2]}))
    assert values(partitions) == [2]


def test_what_is_missing_is_told_with_what_is_there(tmp_path):
    partitions = Partitions(tmp_path)
    commit(partitions, "a")
    with pytest.raises(MissingPartitionError, match=f"Did you mean '{KEY}'"), partitions.open(KEY + "es", DAY):
        pass
    with pytest.raises(MissingPartitionError, match="from 2026-03-01"), partitions.open(KEY, date(2026, 3, 2)):
        pass


@pytest.mark.parametrize("key", ["../outside", "/etc", "a//b", "a/../b", "_meta/a", ""])
def test_a_key_cannot_leave_the_store(tmp_path, key):
    with pytest.raises(ConfigurationError, match="not an asset key"):
        Partitions(tmp_path).footer(key, DAY)


def test_a_missing_bucket_is_named(s3_store):
    with pytest.raises(StoreError, match=r"s3://no-such-bucket.*NoSuchBucket"):
        Partitions("s3://no-such-bucket").days(KEY)


def test_row_groups_can_be_read_by_several_threads_at_once():
    class Slow(io.BytesIO):
        def seek(self, *where):
            found = super().seek(*where)
            time.sleep(0.001)  # another thread gets its turn between a seek and its read
            return found

    file = Slow()
    pq.write_table(pa.table({"n": range(400)}), file, row_group_size=10)
    partition = Partition(file, "here")
    with ThreadPoolExecutor(8) as pool:
        assert pa.concat_tables(pool.map(partition.row_group, range(40)))["n"].to_pylist() == list(range(400))
