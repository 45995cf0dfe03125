"""fedasr: federated speech recognition for agencies that may not share their speech."""

import os

# ONNX Runtime and huggingface_hub read these variables when they are imported. They are set here, not in an
# entry point, because the Python API has none and must not send telemetry either.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# huggingface_hub passes this timeout to poll(), which raises OverflowError above 24 days (httpcore2 2.19).
_MAX_HUB_TIMEOUT_S = 86_400
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > _MAX_HUB_TIMEOUT_S:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(_MAX_HUB_TIMEOUT_S)
