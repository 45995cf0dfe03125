"""One round of the reference job with the XLS-R-300M shape, through real processes at default timeouts.

The weights are random, and each of three sites makes one pass over eight clips. It needs about 16 GiB.
"""

import tempfile
import time
from pathlib import Path

from fedasr_federation import FedasrFederation
from inputs import XLS_R_SHAPE, write_random_model
from process_metrics import track_peak_memory
from table import Row, create_parser, print_results

from fl_app.common.files import get_package_data_path
from fl_app.common.yaml_config import load_settings
from fl_app.federation.protocol.job import Job
from fl_app.models.checkpoint import read_checkpoint


def main() -> None:
    args = create_parser(__doc__).parse_args()
    job = load_settings(get_package_data_path("jobs/reference.yaml"), Job)
    job = job.model_copy(update={"rounds": 1, "training": job.training.model_copy(update={"epochs": 1.0})})
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        models = {job.model: write_random_model(scratch / "model", XLS_R_SHAPE)}
        with (
            FedasrFederation(scratch, 3, models, clip_count=9, clip_s=1.5, serialized=True) as federation,
            track_peak_memory(lambda: federation.list_all_processes(server_only=True)) as server_peaks,
            track_peak_memory(federation.list_all_processes) as all_peaks,
        ):
            start_s = time.monotonic()
            record = federation.run_job(job, lambda _: None, scratch / "out").rounds[0]
            total_s = time.monotonic() - start_s
        tensors = read_checkpoint(scratch / "out" / "model").tensors.values()
    rows = [
        Row("parameters of the downloaded model", "million", sum(tensor.size for tensor in tensors) / 1e6),
        Row("the round", "s", record.duration_s),
        Row("its deadline for training", "s", record.deadline_s),
        Row("submission to download", "s", total_s),
        Row("server's peak memory", "MiB", sum(server_peaks.values())),
        Row("a site's job process, at its peak", "MiB", max(all_peaks.values())),
    ]
    print_results(rows, args.json)


if __name__ == "__main__":
    main()
