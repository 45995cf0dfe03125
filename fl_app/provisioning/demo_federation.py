"""Configures and runs the federation of `fedasr demo`, in which one user owns every corpus."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from fl_app.common.process_pool import count_cores
from fl_app.corpus.load import Corpus
from fl_app.corpus.source_config import Location
from fl_app.corpus.text_sample import sample_words
from fl_app.corpus.writer import check_outside_corpus
from fl_app.errors import RunError, UserError
from fl_app.federation.host.config import AllowedModel, HostSettings
from fl_app.federation.host.initial_model import InitialModel, locate_model
from fl_app.federation.protocol.error_codes import RequestRejected
from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.recipe_bounds import describe_bounds, find_key_out_of_bounds
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.protocol.run_status import RunStatus
from fl_app.flare.admin.run_monitor import run_job
from fl_app.flare.admin.session import AdminSession
from fl_app.flare.site.fork_server import share_imports
from fl_app.provisioning.local_federation import ENGINEER, LocalFederation, provision_local_kits
from fl_app.scoring.suppression import MIN_UTTERANCES
from fl_app.text.language_id import detect_language, find_other_language
from fl_app.text.languages import LANGUAGE_TABLE, parse_language


def assign_languages(
    job: Job, corpora: list[Location], codes: Sequence[str], on_message: Callable[[str], None]
) -> list[Location]:
    """Return `corpora` with the languages `codes`. The default is the job's, or else detected."""
    if len(codes) not in (0, len(corpora)):
        raise UserError(
            f"--language: expected it {len(corpora)} times, once for each corpus; found {len(codes)}."
        )
    labelled, candidates = [], [code for code in job.languages if code in LANGUAGE_TABLE]
    for corpus, code in zip(corpora, codes or [""] * len(corpora), strict=True):
        language = (
            _parse_job_language(job, code) if code else None if job.is_multilingual else job.languages[0]
        )
        words = sample_words(list(Corpus(corpus.model_copy(update={"language": language}))))
        if not language:
            language = detect_language(words, candidates)
            on_message(f"{corpus.path}: assuming the language {language}; --language overrides it")
        if detected := find_other_language(words, language):
            raise UserError(
                f"{corpus.path}: expected text in `{language}`, found `{detected}`. Check the job's "
                "`language`, and the order of any --language options."
            )
        labelled.append(corpus.model_copy(update={"language": language}))
    return labelled


def _parse_job_language(job: Job, code: str) -> str:
    with suppress(ValueError):
        if (language := parse_language(code)) in job.languages:
            return language
    raise UserError(f"--language: expected one of the job's, {', '.join(job.languages)}; found {code!r}.")


def run_demo_federation(
    job: Job,
    sites: list[Location],
    dummy: Location | None,
    model_directory: Path | None,
    output_directory: Path,
    on_message: Callable[[str], None],
    on_status: Callable[[RunStatus, Report | None], None],
) -> None:
    """Start a server and one node for each corpus, run `job`, and download it to `output_directory`."""
    min_part_size = _check_inputs(job, sites, dummy, output_directory)
    on_message(f"locating the model {job.model}")
    server = {"models": [{"name": job.model, "folder": str(_locate_job_model(job, model_directory))}]}
    nodes = _build_site_settings(job, sites, dummy, output_directory.resolve() / "cache", min_part_size)
    kit_root = output_directory / "kits"
    on_message(f"starting a server and {len(nodes)} nodes, with their kits and logs in {kit_root}")
    kits = provision_local_kits(kit_root, {name: server | node for name, node in nodes.items()}, server)
    with share_imports(), LocalFederation(kits) as federation:
        federation.start()

        def check_status(status: RunStatus, report: Report | None) -> None:
            federation.require_alive()
            if status.state == "paused":  # No sysadmin will fix the cause, so the run cannot resume.
                raise RunError(f"{status.cause} The logs are in {kit_root}.")
            on_status(status, report)

        with closing(AdminSession(kits[ENGINEER])) as admin:
            run_job(admin, job, output_directory, check_status)


def _check_inputs(job: Job, sites: list[Location], dummy: Location | None, output_directory: Path) -> int:
    """Validate the inputs, and return the utterance count of the smallest non-empty train or test part.

    The user owns every corpus, so an error can be reported in full and before any process starts.
    """
    if "federated" in job.trains and len(sites) < (quorum := job.get_quorum(len(sites))):
        raise UserError(f"The job needs {quorum} sites, and {len(sites)} were given. Add --site CORPUS.")
    if key := find_key_out_of_bounds(job):
        raise UserError(f"Every site would refuse the job: {describe_bounds(key)}.")
    part_sizes = []
    for location in filter(None, (*sites, dummy)):
        corpus = Corpus(location)
        parts = corpus.parts(test_only=location is dummy)
        check_outside_corpus(output_directory, corpus, parts.train + parts.test)
        part_sizes += [sum(not row.error for row in part) for part in (parts.train, parts.test)]
    return min(filter(None, part_sizes), default=0)


def _locate_job_model(job: Job, directory: Path | None) -> Path:
    if not directory and "/" not in job.model:
        raise UserError(f"The job's model, {job.model}, is not a hub id. Pass its path with --model-folder.")
    try:
        directory = locate_model(AllowedModel(name=job.model, folder=directory)).resolve()
        InitialModel(job, HostSettings(models=(AllowedModel(name=job.model, folder=directory),)))
    except RequestRejected as error:
        raise UserError(error.local_detail) from error
    return directory


def _build_site_settings(
    job: Job, sites: list[Location], dummy: Location | None, cache_directory: Path, min_part_size: int
) -> dict[str, dict[str, Any]]:
    """Return the site.yaml of each node, by name, with a policy that admits `job`."""

    def to_entry(corpus: Location) -> dict[str, str]:
        return corpus.model_dump(exclude_none=True) | {"path": str(corpus.path.resolve())}

    common = {
        # With a shared cache, the pooled node does not recompute the sites' features.
        "cache_dir": str(cache_directory),
        "threads": max(1, count_cores() // len(sites)),
        "max_rounds": job.rounds,
        "max_epochs": max(job.training.epochs, job.personalisation.epochs),
        "min_roster": job.get_quorum(len(sites)),
        "min_round_utterances": 1,
        "min_utterances": MIN_UTTERANCES if min_part_size >= MIN_UTTERANCES else 1,
        "allow_dominant_update": True,
        "allow_subword_head": True,
        "allow_unmasked_updates": not job.is_masked,
        "allow_model_release": True,
    }
    nodes: dict[str, dict[str, Any]] = {}
    for role, corpus in [*(("site", site) for site in sites), *([("dummy", dummy)] if dummy else [])]:
        nodes[_choose_node_name(corpus.path, nodes)] = common | {"role": role, "corpora": [to_entry(corpus)]}
    if "pooled" in job.trains:
        corpora = list(map(to_entry, sites))
        nodes["pooled"] = common | {"role": "pooled", "corpora": corpora, "threads": count_cores()}
    return nodes


def _choose_node_name(corpus_path: Path, used_names: Collection[str]) -> str:
    """Name a node after its corpus's directory, with a numeric suffix if that name is in use."""
    directory = corpus_path.resolve() if corpus_path.is_dir() else corpus_path.resolve().parent
    name = stem = re.sub(r"[^A-Za-z0-9]+", "-", directory.name).strip("-")[:40] or "site"
    for number in range(2, len(used_names) + 3):
        if name.lower() in ("server", "pooled", *map(str.lower, used_names)):
            name = f"{stem}-{number}"
    return name
