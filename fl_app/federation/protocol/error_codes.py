"""The only errors that a node can send. The details stay in its own log."""

from enum import StrEnum

from fl_app.federation.protocol.recipe_bounds import RECIPE_BOUNDS, describe_bounds


class ErrorCode(StrEnum):
    """Why a node rejected or failed a request. A policy error is named after its setting."""

    MODELS = "models"
    MAX_ROUNDS = "max_rounds"
    MAX_EPOCHS = "max_epochs"
    MIN_ROSTER = "min_roster"
    MIN_ROUND_UTTERANCES = "min_round_utterances"
    UNMASKED_UPDATES = "allow_unmasked_updates"
    MODEL_RELEASE = "allow_model_release"
    APPROVAL = "require_approval"
    REJECTED = "rejected"
    MIN_UTTERANCES = "min_utterances"
    SELECTION_CONFLICT = "selection_conflict"
    DOMINANT_UPDATE = "allow_dominant_update"
    SUBWORD_HEAD = "allow_subword_head"
    LEARNING_RATE = "training.learning_rate"
    MAX_GRAD_NORM = "training.max_grad_norm"
    WEIGHT_DECAY = "training.weight_decay"
    DROPOUT = "training.dropout"
    LAYERDROP = "training.layerdrop"
    MASK_TIME_PROB = "training.mask_time_prob"
    MASK_FEATURE_PROB = "training.mask_feature_prob"
    PERSONALISATION_LEARNING_RATE = "personalisation.learning_rate"
    ROLE = "role"
    LANGUAGE = "language"
    LANGUAGE_UNDECLARED = "language_undeclared"
    LANGUAGE_MISMATCH = "language_mismatch"
    DEVICE_UNUSABLE = "device_unusable"
    CORPUS_CHANGED = "corpus_changed"
    SETTINGS_INVALID = "settings_invalid"
    MODEL_UNAVAILABLE = "model_unavailable"
    MODEL_INVALID = "model_invalid"
    CORPUS_UNREADABLE = "corpus_unreadable"
    CORPUS_MOSTLY_BAD = "corpus_mostly_bad"
    NO_TRAINING_SPEECH = "no_training_speech"
    NON_FINITE = "non_finite"
    WEIGHTS_DIFFER = "weights_differ"
    BAD_ROSTER = "bad_roster"
    ALREADY_UNLOCKED = "already_unlocked"
    BAD_LEDGER = "bad_ledger"
    BAD_REQUEST = "bad_request"
    NOT_PREPARED = "not_prepared"
    STALLED = "stalled"
    OUT_OF_MEMORY = "out_of_memory"
    DISK_FULL = "disk_full"
    INTERNAL = "internal"


_DESCRIPTIONS = {
    **{ErrorCode(key): describe_bounds(key) for key in RECIPE_BOUNDS},
    ErrorCode.APPROVAL: "the job awaits its sysadmin's approval",
    ErrorCode.REJECTED: "its sysadmin rejected the job",
    ErrorCode.MIN_UTTERANCES: "its training or test split is smaller than `min_utterances` in its site.yaml",
    ErrorCode.SELECTION_CONFLICT: (
        "its corpus has changed, or the job's `data` or alphabet selects it differently, by too few "
        "utterances to hide them"
    ),
    ErrorCode.DOMINANT_UPDATE: "the other updates cannot hide its own (set `data.max_train_minutes`)",
    ErrorCode.SUBWORD_HEAD: (
        "the job trains a subword output layer (set `training.lora_rank`, and add no characters to the model)"
    ),
    ErrorCode.LANGUAGE: (
        "it has no corpus in the job's `language` (add its language, or set `min_sites` to run without it)"
    ),
    ErrorCode.LANGUAGE_UNDECLARED: "a job in several languages needs `language` in its site.yaml",
    ErrorCode.LANGUAGE_MISMATCH: (
        "the text of a corpus is not in the language that it would be trained in (correct `language` in "
        "the job or in its site.yaml)"
    ),
    ErrorCode.DEVICE_UNUSABLE: "its GPU cannot be used (`fedasr site check` there says why)",
    ErrorCode.CORPUS_CHANGED: "its corpus has changed since the run began (restore it, or rename the job)",
    ErrorCode.SETTINGS_INVALID: "its site.yaml or its kit is not valid",
    ErrorCode.MODEL_UNAVAILABLE: "it cannot find or download the model",
    ErrorCode.MODEL_INVALID: "its copy of the model is not usable",
    ErrorCode.CORPUS_UNREADABLE: "it cannot read its corpus",
    ErrorCode.CORPUS_MOSTLY_BAD: "most of its corpus cannot be used (`fedasr corpus check` there says why)",
    ErrorCode.NO_TRAINING_SPEECH: "it has no usable training speech",
    ErrorCode.NON_FINITE: "its training loss was repeatedly not finite",
    ErrorCode.WEIGHTS_DIFFER: "its weights differ from the server's",
    ErrorCode.BAD_ROSTER: "the round's cohort failed its checks",
    ErrorCode.ALREADY_UNLOCKED: "it has already unmasked that round",
    ErrorCode.BAD_LEDGER: "the ledger failed its checks",
    ErrorCode.BAD_REQUEST: "the request was malformed or out of order",
    ErrorCode.NOT_PREPARED: "its job process was restarted",
    ErrorCode.STALLED: "its work has stalled",
    ErrorCode.OUT_OF_MEMORY: "it ran out of memory (a lower max_pack_s in its site.yaml helps)",
    ErrorCode.DISK_FULL: "its disk is full",
    ErrorCode.INTERNAL: "it had an unexpected error (see the log at that node)",
}


def describe_error_code(code: ErrorCode) -> str:
    """Return the reason as a clause about the node, as in "site-1: its disk is full"."""
    return _DESCRIPTIONS.get(code, f"the rule `{code}` in its site.yaml refuses this")


class RequestRejected(Exception):
    """A request is rejected with `code`. `local_detail` is logged at the node and never sent."""

    def __init__(self, code: ErrorCode, local_detail: str = "") -> None:
        super().__init__(f"{code}: {local_detail}")
        self.code = code
        self.local_detail = local_detail
