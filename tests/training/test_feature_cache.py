from unittest.mock import Mock

import torch

from fl_app.models.hashing import hash_tensors
from tests.tiny import build_tiny_checkpoint
from tests.training.helpers import train_round

TEXTS = ["bad cab", "face", "deaf bed", "ace"]


def test_features_are_computed_once_and_recomputed_beyond_the_size_limit(make_trainer, tmp_path):
    checkpoint, _ = build_tiny_checkpoint(
        hidden_dropout=0.1, attention_dropout=0.1, layerdrop=0.3, mask_time_prob=0.2
    )
    weight_hashes, recomputed_counts = set(), {}
    for limit in (10**9, 9000, 0):
        trainer = make_trainer(checkpoint, TEXTS, cache_bytes=limit, layers=2, epochs=2, batch_utterances=2)
        spy = trainer.model.compute_features = Mock(wraps=trainer.model.compute_features)
        train_round(trainer)
        weight_hashes.add(hash_tensors(trainer.model.get_weights()))
        recomputed_counts[limit] = sum(len(call.args[0]) for call in spy.call_args_list)
        paths = (tmp_path / f"cache-{limit}").rglob("*.safetensors")
        assert sum(path.stat().st_size for path in paths) <= limit
    assert recomputed_counts == {10**9: 0, 9000: 4, 0: 8}
    assert len(weight_hashes) == 1


def test_another_prefix_has_its_own_features_and_evicts_the_oldest(make_trainer):
    checkpoint, _ = build_tiny_checkpoint()
    old_directory = make_trainer(checkpoint, TEXTS, layers=2, cache_bytes=25_000).cache.directory
    assert make_trainer(checkpoint, [], layers=2, cache_bytes=25_000).cache.directory == old_directory
    new_directory = make_trainer(checkpoint, TEXTS, layers=1, cache_bytes=25_000).cache.directory
    assert not old_directory.exists()
    assert len(list(new_directory.rglob("*.safetensors"))) == 4


def test_a_corrupt_cache_file_is_recomputed(make_trainer):
    trainer = make_trainer(build_tiny_checkpoint()[0], ["bad"])
    clip = trainer.examples[0].clip
    expected = trainer.cache.get_features([clip])
    next(trainer.cache.directory.rglob("*.safetensors")).write_bytes(b"truncated")
    torch.testing.assert_close(trainer.cache.get_features([clip]), expected, rtol=0, atol=0)
