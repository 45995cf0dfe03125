"""What a job's author can compute from downloaded models and reports, on real speech and a tiny model."""

import csv
import itertools
from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np

from fl_app.federation.host.initial_model import InitialModel
from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.requests import PrepareRequest
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.site.corpus_rows import read_rows
from fl_app.text.normalise import normalise
from tests.sample_audio import SPEECH

# Arguments of `link_subset`.
SUBSETS = {
    "an4": ("an4", 60),
    "fsdd 1": ("fsdd", 120),
    "fsdd 2": ("fsdd", 100, 120),
    "fsdd 3": ("fsdd", 85, 220),
    "common-voice": ("common-voice", 40),
    "librispeech": ("librispeech", 20),
    "speechocean762": ("speechocean762", 45),
    "small an4": ("an4", 18, 100),
    "small speechocean762": ("speechocean762", 12, 100),
    "large fsdd": ("fsdd", 360),
    "large an4": ("an4", 150),
    "large speechocean762": ("speechocean762", 150),
    "large common-voice": ("common-voice", 150),
    "german": ("common-voice-de", 20),
    "polish": ("common-voice-pl", 20),
}


def read_metadata(corpus_name, part):
    with (SPEECH / corpus_name / part / "metadata.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def link_subset(directory, corpus_name, train_count, skip=0):
    """Return a corpus of links to `train_count` training and ten test utterances of a real corpus."""
    output_directory = directory / f"{corpus_name}-{train_count}-{skip}"
    for part, selection in (("train", slice(skip, skip + train_count)), ("test", slice(10))):
        rows = read_metadata(corpus_name, part)
        selected_rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))[selection]]
        (output_directory / part).mkdir(parents=True)
        with (output_directory / part / "metadata.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(selected_rows)
        for row in selected_rows:
            (output_directory / part / row["file_name"]).symlink_to(
                SPEECH / corpus_name / part / row["file_name"]
            )
    return output_directory


def make_job(**settings):
    return Job.model_validate({"name": "probe", "model": "tiny", "language": "en", "rounds": 1} | settings)


class Observation(NamedTuple):
    report: Report
    update: dict  # The downloaded model minus the initial one, by tensor.
    true_updates: dict  # By site, summed over the rounds. The author never sees these.

    @property
    def flat_update(self):
        return flatten_tensors(self.update)

    @property
    def aggregation_weights(self):
        return {name: contributor.share for name, contributor in self.report.rounds[0].roster.items()}


def observe_run(federation, job):
    true_updates = {}

    def record_update(name, request, handle_request):
        reply = handle_request(request)
        if reply.kind == "ready":
            update = flatten_tensors(federation.nodes[name].pending_update.delta.tensors)
            true_updates[name] = true_updates.get(name, 0) + update
        return reply

    federation.inject_fault = record_update
    report = federation.run(job)
    initial = InitialModel(job, federation.server_settings).load_weights().tensors
    final = federation.get_store("server", job).load_model_weights("federated").tensors
    return Observation(
        report, {name: final[name].astype(float) - initial[name] for name in initial}, true_updates
    )


def flatten_tensors(tensors):
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)]).astype(float)


def compute_cosine(first, second):
    return float(first @ second / np.linalg.norm(first) / np.linalg.norm(second))


def project_out(vectors, basis):
    """Return `vectors` without the part that the rows of `basis` explain."""
    columns = np.array(basis).T
    return vectors - (columns @ np.linalg.lstsq(columns, vectors.T, rcond=None)[0]).T


def score_estimate(estimate, true_updates, site):
    """Return the cosine of `estimate` and the site's update, both less what the other updates explain."""
    others = [update for name, update in true_updates.items() if name != site]
    return compute_cosine(project_out(estimate, others), project_out(true_updates[site], others))


def subtract_by_cohort(federation, site, **settings):
    """Run a job with `site`, and twice more without it."""
    full = observe_run(federation, make_job(name="with", **settings))
    federation.offline_nodes = {site}
    rest = np.mean(
        [observe_run(federation, make_job(name=name, **settings)).flat_update for name in "xy"], axis=0
    )
    return score_estimate(
        full.flat_update - (1 - full.aggregation_weights[site]) * rest, full.true_updates, site
    )


def solve_by_weighting(federation, **settings):
    """Run a job under each weighting, solve for three sites' updates, and return the best cosine."""
    runs = [
        observe_run(federation, make_job(weighting=weighting, **settings))
        for weighting in ("seconds", "utterances", "equal")
    ]
    estimates = np.linalg.pinv([list(run.aggregation_weights.values()) for run in runs]) @ [
        run.flat_update for run in runs
    ]
    return max(
        score_estimate(estimate, runs[-1].true_updates, site)
        for site, estimate in zip(runs[0].aggregation_weights, estimates, strict=True)
    )


def decode_signs(run, site):
    """Return the signs of `site` in the combination whose weighted sum is nearest to each updated value."""
    weights = run.aggregation_weights
    signs = np.array(list(itertools.product((-1, 1), repeat=len(weights))))
    levels = signs @ list(weights.values()) * np.quantile(np.abs(run.flat_update), 0.99)
    return signs[np.abs(run.flat_update[:, None] - levels).argmin(axis=1), list(weights).index(site)]


def subtract_by_cap(federation, site, **settings):
    """Run a job with no cap, and twice more with one that only `site` exceeds."""
    full = observe_run(federation, make_job(**settings))
    capped = [
        observe_run(federation, make_job(name=name, data={"max_train_minutes": 1}, **settings))
        for name in "xy"
    ]
    scale = (1 - full.aggregation_weights[site]) / (1 - capped[0].aggregation_weights[site])
    estimate = full.flat_update - scale * np.mean([run.flat_update for run in capped], axis=0)
    return score_estimate(estimate, full.true_updates, site)


# Each attack, which takes a federation and job settings, with the subsets of its sites.
DIFFERENCING = {
    "cohort": (
        partial(subtract_by_cohort, site="d"),
        ("an4", "common-voice", "librispeech", "speechocean762"),
    ),
    "weighting": (solve_by_weighting, ("an4", "common-voice", "librispeech")),
    "cap": (partial(subtract_by_cap, site="a"), ("common-voice", "small an4", "small speechocean762")),
}


# Sites among which `weighting` changes the sum too little to need approval.
SIMILAR_SITES = ("fsdd 1", "fsdd 2", "fsdd 3")
# Sites whose resamples add less noise.
LARGE_SITES = {
    "cohort": ("large an4", "large fsdd", "large speechocean762", "large common-voice"),
    "weighting": ("large an4", "large fsdd", "large common-voice"),
    "cap": ("large common-voice", "small an4", "small speechocean762"),
}


def list_in_cap_order(federation, site):
    """Return a site's training examples in the order in which a cap takes them."""
    node = federation.create_node(site, make_job(training={"layers": 0}, data={"validation_share": 0}))
    node.handle_request(PrepareRequest())
    rows, _ = read_rows(federation.settings[site].all_corpora, "en", test_only=False)
    by_path = {example.clip.path: example for example in node.session.dataset.train}
    return [by_path[row.path] for _, row in rows]


def list_candidate_sentences():
    corpora = ("common-voice", "speechocean762", "librispeech", "80-excerpts", "an4", "asterisk-prompts")
    rows = (row for name in corpora for part in ("train", "test") for row in read_metadata(name, part))
    return sorted({normalise(row["text"], "en") for row in rows} - {""})


def rank_sentences(smaller, larger, spellings, candidates, sentences):
    """Rank `sentences` among `candidates` by how well their characters explain the heads' difference."""
    character_ids = [index for index, spelling in enumerate(spellings) if spelling]
    counts = (Counter(f"{candidate} ") for candidate in candidates)
    histograms = np.array([[count[spellings[index]] for index in character_ids] for count in counts], float)
    heads = [
        np.column_stack([run.update["lm_head.weight"], run.update["lm_head.bias"]])
        for run in (smaller, larger)
    ]
    mean_frame = np.linalg.svd(heads[0])[2][0]
    before, after = ((head @ mean_frame)[character_ids] * np.sign(mean_frame[-1]) for head in heads)
    nuisances = [np.ones(len(character_ids)), before, histograms.sum(0)]
    centred = project_out(histograms, nuisances)
    scores = centred @ project_out(after - before, nuisances) / np.linalg.norm(centred, axis=1)
    return [1 + int((scores > scores[candidates.index(sentence)]).sum()) for sentence in sentences]
