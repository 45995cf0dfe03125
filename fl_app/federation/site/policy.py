"""Checks a job against the limits in a node's site.yaml."""

from fl_app.federation.host.config import SiteSettings
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.recipe_bounds import describe_bounds, find_key_out_of_bounds


def check_job_policy(job: Job, settings: SiteSettings) -> None:
    """Raise `RequestRejected` with the code of the first rule in `settings` that `job` violates."""
    epochs = max(job.training.epochs, job.personalisation.epochs if "personalised" in job.trains else 0)
    sends_unmasked_updates = settings.sends_updates(job) and not job.is_masked
    trains_pooled_model = settings.role == "pooled" and "pooled" in job.trains
    for code, is_violated in {
        ErrorCode.MAX_ROUNDS: job.rounds > settings.max_rounds,
        ErrorCode.MAX_EPOCHS: epochs > settings.max_epochs,
        ErrorCode.UNMASKED_UPDATES: sends_unmasked_updates and not settings.allow_unmasked_updates,
        ErrorCode.MODEL_RELEASE: trains_pooled_model and not settings.allow_model_release,
    }.items():
        if is_violated:
            raise RequestRejected(code, f"Job {job.hash}: {job.model_dump_json()}")


def check_recipe_bounds(job: Job, settings: SiteSettings) -> None:
    """Raise `RequestRejected` if the node would train with a setting outside `RECIPE_BOUNDS`."""
    if settings.role != "dummy" and (key := find_key_out_of_bounds(job)):
        raise RequestRejected(ErrorCode(key), f"{describe_bounds(key)}.")
