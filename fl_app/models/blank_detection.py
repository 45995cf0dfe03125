"""Prints the id of a checkpoint's CTC blank, as observed on the probe clips. Runs on the CPU, in fp32."""

import os
import sys
from itertools import chain
from pathlib import Path

from fl_app.models.checkpoint import read_checkpoint
from fl_app.models.delimiter_detection import predict_probe_frames
from fl_app.models.initialization import initialize_checkpoint

if __name__ == "__main__":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # The parent may be a training process, whose process group this one must not join.
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        os.environ.pop(name, None)
    checkpoint = initialize_checkpoint(read_checkpoint(Path(sys.argv[1]), detect_blank=False))
    frame_ids = predict_probe_frames(checkpoint.family.load_model(checkpoint, 0))
    print(checkpoint.alphabet.infer_blank_id(chain(*frame_ids)))
