"""Expiry and purging of a host's files."""

import os
import shutil
import time

from fl_app.federation.host.retention import delete_paths, find_expired_paths
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.protocol.run_status import RunStatus
from fl_app.federation.site.purge import list_corpus_files
from tests.federation.harness import make_tiny_job


def list_files(directory):
    return {file.relative_to(directory).as_posix() for file in directory.rglob("*") if file.is_file()}


def test_only_checkpoints_and_features_expire(federate):
    federation, job = federate(), make_tiny_job()
    federation.run(job)
    assert not any(
        "checkpoints" in name for name in list_files(federation.directory)
    )  # The run deleted them.
    federation.get_store("a", job).save_checkpoint("optimizer-1", {})
    RunStatus(run=job.run_id, state="paused").write(federation.get_store("server", job).directory)
    federation.get_store("server", job).save_checkpoint("weights-1", {})
    for unrelated_directory in (
        "tmp",
        "runs/thesis/checkpoints",
    ):  # The state_dir may be shared with other programs.
        (federation.directory / "a" / unrelated_directory).mkdir(parents=True)
        (federation.directory / "a" / unrelated_directory / "unrelated").touch()
    before = list_files(federation.directory)
    assert not find_expired_paths(federation.settings["a"])

    for path in federation.directory.rglob("*"):
        os.utime(path, (0, time.time() - 31 * 86_400))
    delete_paths(
        [*find_expired_paths(federation.settings["a"]), *find_expired_paths(federation.server_settings)]
    )
    deleted = before - list_files(federation.directory)
    assert deleted == {name for name in before if name.startswith("a/cache/") or "optimizer" in name}
    assert len(deleted) > 1 and Report.read(federation.get_store("server", job).directory).finished


def test_purging_a_deleted_corpus_leaves_no_file_that_names_or_encodes_it(federate, corpora, tmp_path):
    corpus = shutil.copytree(corpora[0], tmp_path / "withdrawn")
    next(corpus.glob("train/*.wav")).unlink()
    federation, job = federate([corpus, *corpora[1:3]], cache_dir=tmp_path / "cache"), make_tiny_job()
    federation.run(job)
    shutil.rmtree(corpus)

    def find_mentions():
        return [
            name
            for name in list_files(federation.directory)
            if b"withdrawn" in (federation.directory / name).read_bytes()
        ]

    assert find_mentions()
    cached_count = len(list_files(tmp_path / "cache"))
    delete_paths(list_corpus_files(federation.settings["a"], corpus))
    assert not find_mentions()
    assert len(list_files(tmp_path / "cache")) == cached_count - 7  # Its four training and three test clips.
    assert federation.get_store("a", job).find_main_model()
