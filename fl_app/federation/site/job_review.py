"""What a sysadmin needs to know of a job in order to approve it."""

from typing import Any

from fl_app.federation.host.config import SiteSettings
from fl_app.federation.protocol.job import MIN_MASKED_COHORT, Job
from fl_app.federation.site.admission import JobRecord, JobRegistry

# Two jobs that agree in every other key train alike, so their results can be subtracted.
_DIFFERENCING_KEYS = (
    "name",
    "seed",
    "weighting",
    "min_sites",
    "round_deadline_s",
    "language",
    "letters",
    "data.",
)


def review_job(record: JobRecord, registry: JobRegistry, settings: SiteSettings) -> dict[str, Any]:
    """Describe the job of `record` as JSON values."""
    job, values = record.job, record.job.flatten()
    differences = {
        other.job.run_id: {
            key: [old, values[key]] for key, old in other.job.flatten().items() if old != values[key]
        }
        for other in registry.list_related(record)
    }
    reason = registry.explain_approval_need(record, settings) if record.is_pending else None
    return {
        "run": job.run_id,
        "hash": job.hash,
        "state": "pending" if reason else _get_settled_state(record),
        "reason": reason,
        "submitter": record.submitter,
        "received_at": record.received_at.isoformat(timespec="seconds"),
        "decision": record.decision and record.decision.model_dump(mode="json"),
        "settings": values,
        "differences": differences,
        "cautions": [
            f"it trains as {run_id} did. Each such repeat makes this site's own update easier to estimate."
            for run_id, changes in differences.items()
            if all(key.startswith(_DIFFERENCING_KEYS) for key in changes)
        ],
        "leaves": list_outbound_data(job, settings),
    }


def _get_settled_state(record: JobRecord) -> str:
    if record.decision:
        return "approved" if record.decision.approved else "rejected"
    return "approved" if record.sweep_of else "admitted"


def list_outbound_data(job: Job, settings: SiteSettings) -> list[str]:
    """Return a phrase for each kind of data that this node sends for `job`."""
    items = [
        "the number of utterances, seconds and speakers that it uses; no audio, text, file name or speaker id"
    ]
    if settings.role != "pooled":
        items.append(
            f"each model's error counts and loss, over at least {settings.min_utterances} utterances, "
            "and error counts by group of five or more speakers"
        )
    if settings.role != "pooled" and job.is_multilingual:
        items.append(f"error counts by language, each over at least {settings.min_utterances} utterances")
    if settings.role == "site" and "federated" in job.trains:
        cohort = max(settings.min_roster, MIN_MASKED_COHORT)
        form = (
            f"masked, and readable only as the sum of {cohort} or more sites"
            if job.is_masked
            else "NOT MASKED"
        )
        items.append(f"an update of the model in each of {job.rounds} rounds: {form}")
    if settings.allow_model_release and settings.role in job.trains:
        items.append("the whole model that this node trains alone, NOT MASKED")
    return items
