"""Jobs with `training.lora_rank`, from the first round to the verified export."""

import shutil

import numpy as np
import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from fl_app.cli.main import main
from fl_app.errors import RunError
from fl_app.federation.site.rescore import rescore_model
from fl_app.models.checkpoint import read_checkpoint, read_tensors, write_tensors
from fl_app.models.hashing import hash_checkpoint
from fl_app.models.lora import is_adapter_name
from fl_app.models.model_files import CheckpointError
from fl_app.recognition.factory import Options, open_recogniser
from fl_app.recognition.segmentation import Chunk
from tests.federation.harness import Federation, ServerCrash, get_root_certificate, make_tiny_job
from tests.tiny import move_to_hub_cache, synthesize_speech
from tests.tiny_parakeet import write_parakeet_model

RECIPE = {"lora_rank": 2, "layers": 2}
JOB = make_tiny_job(RECIPE, trains="federated personalised site pooled")


def list_base_inodes(directory):
    return [path.stat().st_ino for path in directory.glob("runs/*/models/*/base-0.safetensors")]


def export_run(federation, report, directory):
    """Write the files that `fedasr run` downloads, and return the command that verifies them."""
    report.write(directory)
    read_checkpoint(federation.get_store("server", report.job).find_main_model()).save(directory / "model")
    (ca_path := directory.parent / "root.pem").write_bytes(get_root_certificate().public_bytes(Encoding.PEM))
    return ["verify", str(directory), "--ca", str(ca_path)]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, headless, corpora):
    """A federation that has run JOB on a model in the hub cache, its report, and that model's directory."""
    root = tmp_path_factory.mktemp("lora")
    snapshot = move_to_hub_cache(shutil.copytree(headless, root / "model"), root / "hub")
    federation = Federation(root, snapshot, corpora[:3], pooled=True)
    return federation, federation.run(JOB), snapshot


def test_only_the_adapters_and_the_new_head_travel(finished):
    federation, report, _ = finished
    weights = federation.get_store("server", JOB).load_model_weights("federated")
    assert report.is_complete and len(report.committed_rounds) == 2
    assert [name for name in weights.tensors if not is_adapter_name(name)] == [
        "lm_head.bias",
        "lm_head.weight",
    ]
    assert all(tensor.any() for tensor in weights.tensors.values())
    assert {len(reply.payload) for _, _, reply in federation.list_traffic("upload")} == {weights.size}
    assert all(report.nodes["a"].models[model] for model in JOB.trains)


def test_stored_models_link_to_the_hub_file_and_survive_its_deletion(finished, tmp_path):
    federation, report, snapshot = finished
    inodes = [inode for name in ("server", "a") for inode in list_base_inodes(federation.directory / name)]
    assert inodes == [(snapshot / "model.safetensors").stat().st_ino] * 5
    directory = federation.get_store("a", JOB).find_main_model()
    hub_directory = snapshot.parents[2].rename(tmp_path / "hub")
    try:
        assert hash_checkpoint(read_checkpoint(directory)) == report.model_hash
        chunk = Chunk(0, 0.8, synthesize_speech("fed cab"), 0)
        assert open_recogniser(directory, Options(fp32=True)).transcribe_chunks([chunk])[0].posteriors
    finally:
        hub_directory.rename(snapshot.parents[2])
    damaged = shutil.copytree(directory, tmp_path / "damaged", ignore=shutil.ignore_patterns("base-0*"))
    with pytest.raises(CheckpointError, match=r"base-tensors\.json does not match"):
        read_checkpoint(damaged)


def test_rescoring_gives_the_signed_counts(finished):
    federation, report, _ = finished
    counts = rescore_model(report, federation.settings["a"], "personalised", lambda *_: None).counts
    assert counts.character_errors == report.nodes["a"].models["personalised"].character_errors


def test_verify_covers_the_merged_model_and_the_adapter(finished, tmp_path, capsys):
    federation, report, _ = finished
    run_directory = tmp_path / "run"
    command = export_run(federation, report, run_directory)
    assert main(command) == 0
    for file_name, message in [
        ("adapter/adapter_model.safetensors", "not the model that the nodes scored"),
        ("model.safetensors", "not the model that the run produced"),
    ]:
        tensors = read_tensors(path := run_directory / "model" / file_name)
        next(iter(tensors.values())).flat[0] += 1
        write_tensors(path, tensors)
        assert main(command) == 1 and message in "".join(capsys.readouterr())


@pytest.mark.parametrize("lora_rank", [2, None])
def test_a_model_with_batch_norm_buffers_trains_and_verifies(federate, tmp_path, lora_rank):
    write_parakeet_model(tmp_path / "parakeet", subsampling_factor=4)
    federation = federate(model=tmp_path / "parakeet", allow_subword_head=lora_rank is None)
    report = federation.run(make_tiny_job({"lora_rank": lora_rank}, rounds=1))
    assert main(export_run(federation, report, tmp_path / "run")) == 0
    initial, trained = (read_checkpoint(tmp_path / name).tensors for name in ("parakeet", "run/model"))
    changed_names = [name for name in initial if not np.array_equal(initial[name], trained[name])]
    assert changed_names and not [name for name in changed_names if "running_" in name]
    assert not lora_rank or len(changed_names) == 3 * 9
    assert trained["encoder.layers.0.conv.norm.num_batches_tracked"].dtype == np.int64


def test_a_resumed_run_and_a_later_run_share_one_copy_of_a_local_model(federate, finished, headless):
    federation, job = federate(), make_tiny_job(RECIPE)

    def crash_in_round_two(name, request, handle_request):
        if request.kind == "train" and request.position == 2:
            raise ServerCrash
        return handle_request(request)

    handle_normally, federation.inject_fault = federation.inject_fault, crash_in_round_two
    with pytest.raises(ServerCrash):
        federation.run(job)
    federation.inject_fault = handle_normally
    first = federation.run(job)
    assert first.model_hash == federate().run(job).model_hash

    later = federation.run(make_tiny_job(RECIPE, name="later", model="run:tiny", rounds=1))
    assert later.start_hash == first.model_hash != later.model_hash
    federation.run(make_tiny_job(RECIPE, name="other", rounds=1))
    inodes = list_base_inodes(federation.directory / "a")
    assert inodes == inodes[:1] * 3 and inodes[0] != (headless / "model.safetensors").stat().st_ino


def test_a_site_stops_if_its_model_is_overwritten_during_a_job(federate, headless, tmp_path):
    federation, path = federate(), shutil.copytree(headless, tmp_path / "copy") / "model.safetensors"
    federation.update_settings("b", models=[{"name": "tiny", "folder": path.parent}])

    def overwrite_model(name, request, handle_request):
        if (name, request.kind) == ("b", "train"):
            path.write_bytes(np.zeros(8).tobytes())
        return handle_request(request)

    federation.inject_fault = overwrite_model
    with pytest.raises(RunError):
        federation.run(make_tiny_job(RECIPE))
    replies = [reply for name, _, reply in federation.list_traffic("train") if name == "b"]
    assert replies[0].code == "model_invalid" and not federation.list_traffic("upload")
