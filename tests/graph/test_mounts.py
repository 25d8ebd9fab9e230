"""A run goes on only with the mounted data that it began with."""

import os
import shutil
from dataclasses import replace
from random import Random

import pytest
from toy import TASK, search

from cliffguard.benchmarks import InputError, load_task
from cliffguard.graph import Run, Search, mounts


def mounting(path):
    return replace(load_task(TASK), score=lambda _: 0, probes=[], mounts={"data": path})


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data" / "train").mkdir(parents=True)
    (tmp_path / "data" / "train" / "labels").write_text("0110")
    return tmp_path / "data"


def test_changed_data_is_refused_and_a_copy_goes_on(tmp_path, data):
    search(tmp_path / "run", task=mounting(data), nodes=0, check=False).run().close()
    copy = shutil.copytree(data, tmp_path / "copy", copy_function=shutil.copyfile)
    (copy / ".DS_Store").write_text("left by a file browser")
    (data / "train" / "labels").write_text("0111")
    with pytest.raises(InputError, match="the mount 'data' was 4 bytes with the digest"):
        Search.resume(tmp_path / "run", task=mounting(data)).run()
    assert "the mount 'data'" in Run(tmp_path / "run", task=mounting(data)).audit()[0].other_conditions
    moved = shutil.copytree(tmp_path / "run", tmp_path / "moved")
    assert Search.resume(moved, task=mounting(copy)).run().best.id == 0


def test_a_run_of_an_earlier_release_goes_on_and_is_held_to_its_data_from_then(tmp_path, data):
    run = search(tmp_path / "run", task=mounting(data), nodes=0, check=False).run()
    run.store.update_info(mounts=None)
    Search.resume(run.folder, task=mounting(data)).run()
    (data / "train" / "labels").rename(data / "labels")
    with pytest.raises(InputError, match="the mount 'data'"):
        Search.resume(run.folder, task=mounting(data)).run()


def test_every_byte_counts_within_the_limit(tmp_path):
    rng, file = Random(0), tmp_path / "data"
    for size in (1, 2**14, 2**14 + 1, 2**15 + 1, 100_000):
        file.write_bytes(bytes(size))
        before = mounts.digest(file)
        for place in {0, size - 1, *rng.choices(range(size), k=20)}:
            file.write_bytes(bytes(place) + b"x" + bytes(size - place - 1))
            assert mounts.digest(file) != before


@pytest.mark.parametrize("limit", [{"MOST_BYTES_READ": 2**15}, {"MOST_FILES_READ": 1}])
def test_every_byte_of_large_data_counts_and_it_is_read_once(data, monkeypatch, caplog, limit):
    monkeypatch.setattr(mounts, *limit.popitem())
    (data / "labels").write_text("0")
    digests = []
    for place in Random(0).sample(range(2**20), 5):
        (data / "tokens").write_bytes(bytes(place) + b"x" + bytes(2**20 - place - 1))
        os.utime(data / "tokens", (place, place))
        digests += [mounts.digest(data), mounts.digest(data)]
    assert len(set(digests)) == caplog.text.count("once, to notice") == 5
    assert mounts.digest(shutil.copytree(data, data.with_name("copy"), copy_function=shutil.copyfile)) == digests[-1]


def test_a_run_that_holds_only_a_samples_digest_goes_on(tmp_path, data, monkeypatch):
    monkeypatch.setattr(mounts, "MOST_BYTES_READ", 2)
    run = search(tmp_path / "run", task=mounting(data), nodes=0, check=False).run()
    whole = run.info.mounts
    run.store.update_info(mounts={"data": "4 bytes with the digest 1b7a2de5ab4c5441"})
    assert Search.resume(run.folder, task=mounting(data)).run().info.mounts == whole


def test_the_digest_is_the_one_that_runs_have_stored(data):
    assert mounts.digest(data) == "4 bytes with the digest 1b7a2de5ab4c5441"


def test_a_cache_is_no_data(data):
    assert mounts.mount_digests(replace(mounting(data), caches="data")) == {}
    with pytest.raises(InputError, match="`caches` name 'date', which is none of its `mounts`"):
        replace(mounting(data), caches="date")


@pytest.mark.parametrize(("folder", "is_data"), [(".cache/tokens", True), (".cache/huggingface/download", False)])
def test_cached_data_counts_and_the_record_of_its_download_does_not(data, folder, is_data):
    before = mounts.digest(data)
    (data / folder).mkdir(parents=True)
    (data / folder / "file").write_text("1")
    assert (mounts.digest(data) != before) == is_data
