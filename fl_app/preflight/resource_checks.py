"""Checks a host's corpora, models, disk space, memory and GPUs against its settings."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from fl_app.errors import UserError
from fl_app.federation.host.config import AllowedModel, HostSettings, SiteSettings
from fl_app.models.checkpoint import Checkpoint, read_checkpoint
from fl_app.models.hashing import hash_model_directory
from fl_app.models.hub import find_cached_snapshot
from fl_app.models.initialization import initialize_checkpoint
from fl_app.models.model_files import CheckpointError, list_weight_files
from fl_app.preflight.check_result import CheckLevel, CheckMessages, CheckResult, collect_results
from fl_app.preflight.resource_estimates import GB, ModelSize, Requirement
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE
from fl_app.training.packing import DEFAULT_PACK_S

CGROUP_MEMORY_FILE = Path("/sys/fs/cgroup/memory.max")  # A container's limit.


def check_resources(settings: HostSettings, file: Path) -> Iterator[CheckResult]:
    """Yield the results for the resources that `settings`, read from `file`, require."""
    if isinstance(settings, SiteSettings):
        from fl_app.preflight.corpus_checks import check_corpora  # The server needs no audio decoder.

        if not settings.all_corpora:
            yield CheckResult("FAIL", "corpus", f"{file} lists no corpus. Add its path under `corpora`.")
        for group in filter(None, settings.corpus_groups):
            yield from collect_results("corpus", check_corpora(group, settings))
    if not settings.models:
        yield CheckResult("FAIL", "model", f"{file} lists no model, which every job needs. Add `models`.")
    models: dict[str, Checkpoint] = {}
    for model in settings.models:
        yield from collect_results("model", _check_model(model, models, isinstance(settings, SiteSettings)))
    sizes = {name: ModelSize.measure(checkpoint) for name, checkpoint in models.items()}
    name, size = max(sizes.items(), key=lambda item: item[1].weights_gb, default=("a run", ModelSize()))
    yield from collect_results("disk", _check_disk(settings, name, size))
    if models:
        yield from collect_results("memory", _check_memory(settings, name, size, models[name]))
    if isinstance(settings, SiteSettings):
        requirement = size.estimate_gpu_memory(settings.role != "dummy")
        yield from collect_results("gpu", _check_gpus(settings.processes, name, requirement))


def _compare(
    text: str, available_gb: float, requirement: Requirement, advice: str, failure_level: CheckLevel = "FAIL"
) -> tuple[CheckLevel, str]:
    """`text` ends with the model's name. A host that fits only LoRA jobs gets a note."""
    full, lora = (f"{amount_gb:.1f} GB" for amount_gb in requirement)
    text += f" needs about {full}" + (f", or {lora} with LoRA" if lora != full else "")
    if available_gb >= requirement.full_gb:
        return "ok", text
    if available_gb >= requirement.lora_gb:
        return "note", f"{text}. A job on all layers fits only with `training.lora_rank`."
    return failure_level, f"{text}. {advice}"


def _check_model(model: AllowedModel, models: dict[str, Checkpoint], is_node: bool) -> CheckMessages:
    """Load `model` as a job does, and store it in `models`."""
    try:
        directory = model.folder or find_cached_snapshot(model.name)
    except ValueError as error:
        raise UserError(f"{model.name} is not a valid Hugging Face hub name. Set its `folder`.") from error
    if not directory:
        advice = "The estimates below exclude it. Without internet access, set its `folder`."
        yield "note", f"{model.name} is not on this host; the first job that names it downloads it. {advice}"
        return
    if not (directory / "config.json").is_file() or not list_weight_files(directory):
        actual = "at least one is missing" if directory.is_dir() else "there is no such directory"
        raise UserError(
            f"{directory}: expected config.json and the weights of {model.name}, but {actual}. "
            "Copy the model there, or correct `folder`."
        )
    digest = hash_model_directory(directory)
    if model.sha256 and model.sha256.lower() != digest:
        raise UserError(
            f"{directory}: expected the pinned sha256 {model.sha256}, found {digest}. "
            "Copy the model again, or update `sha256` if you replaced it on purpose."
        )
    checkpoint = initialize_checkpoint(read_checkpoint(directory), CHARACTERS_BY_LANGUAGE["en"])
    if is_node:  # This imports torch, which the server does not need.
        try:
            checkpoint.family.check_architecture(checkpoint)
        except CheckpointError as error:
            raise CheckpointError(f"{directory}: {error}") from error
    models[model.name] = checkpoint
    pin_status = "pinned to" if model.sha256 else "to pin it, add"
    yield "ok", f"{model.name} in {directory}; {pin_status} sha256: {digest}"


def _check_disk(settings: HostSettings, model_name: str, size: ModelSize) -> CheckMessages:
    free_gb = _get_free_gb(settings.state_dir, "state_dir")
    text = f"{settings.state_dir} has {free_gb:.1f} GB free; {model_name}"
    requirement = size.estimate_disk(isinstance(settings, SiteSettings))
    yield _compare(text, free_gb, requirement, "Free space, or move `state_dir`.")
    if (
        isinstance(settings, SiteSettings)
        and _get_free_gb(settings.cache_root, "cache_dir") < settings.cache_gb
    ):
        text = f"The cache in {settings.cache_root} may reach {settings.cache_gb:g} GB, more than is free."
        yield "note", f"{text} For a large corpus, lower `cache_gb` or move `cache_dir`."


def _get_free_gb(directory: Path, setting_name: str) -> float:
    ancestor = next(path for path in (directory, *directory.parents) if path.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise UserError(f"{ancestor}: not a writable directory. Allow writing, or move `{setting_name}`.")
    return shutil.disk_usage(ancestor).free / GB


def _check_memory(
    settings: HostSettings, model_name: str, size: ModelSize, checkpoint: Checkpoint
) -> CheckMessages:
    """Never fails, because a job on fewer layers needs less."""
    if isinstance(settings, SiteSettings):
        from fl_app.audio.decoding import SAMPLE_RATE_HZ
        from fl_app.models import device

        if device.has_gpu():
            return
        sample_count = round((settings.max_pack_s or DEFAULT_PACK_S["cpu"]) * SAMPLE_RATE_HZ)
        frame_count = checkpoint.family.load_model(checkpoint, 0).count_frames(sample_count)
        requirement = size.estimate_cpu_memory(settings.role != "dummy", frame_count)
        advice = "Lower `max_pack_s`, or run jobs with a lower `training.layers`."
    else:
        requirement, advice = size.estimate_server_memory(), "Add memory."
    total_gb = _get_memory_gb()
    yield _compare(f"This host has {total_gb:.1f} GB; {model_name}", total_gb, requirement, advice, "note")


def _get_memory_gb() -> float:
    limit = CGROUP_MEMORY_FILE.read_text().strip() if CGROUP_MEMORY_FILE.exists() else "max"
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (min(physical_bytes, int(limit)) if limit.isdecimal() else physical_bytes) / GB


def _check_gpus(gpu_count: int, model_name: str, requirement: Requirement) -> CheckMessages:
    import torch

    from fl_app.models import device

    device.check_gpus(gpu_count)
    if not torch.cuda.is_available():
        yield "note", "This host has no GPU, or CUDA_VISIBLE_DEVICES hides it, so jobs run on the CPU."
        return
    dtype_name = str(device.choose_compute_dtype(gpu_count)).removeprefix("torch.")
    build = f"PyTorch {torch.__version__} for CUDA {torch.version.cuda}"
    yield "ok", f"driver {device.read_driver_version() or 'unknown'}; {build}; jobs compute in {dtype_name}"
    advice = "Choose a larger GPU with CUDA_VISIBLE_DEVICES, or remove the model from `models`."
    for gpu in map(torch.cuda.get_device_properties, range(gpu_count)):
        total_gb = gpu.total_memory / GB
        text = f"{gpu.name} (compute capability {gpu.major}.{gpu.minor}) has {total_gb:.1f} GB; {model_name}"
        yield _compare(text, total_gb, requirement, advice)
