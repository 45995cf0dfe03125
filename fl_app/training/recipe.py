"""The `training` section of a job. docs/jobs.md describes each key."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, ValidationError, field_validator, model_validator

from fl_app.common.yaml_config import Settings
from fl_app.models.lora import MAX_RANK

Probability = Annotated[float, Field(ge=0, lt=1)]


class Recipe(Settings):
    """The hyperparameters of local training."""

    STORED_DEFAULTS: ClassVar = {
        "layers": "all",
        "encoder_layers": None,
        "lora_rank": None,
        "epochs": 5,
        "batch_utterances": 32,
        "learning_rate": 5e-5,
        "warmup_share": 0.1,
        "weight_decay": 0,
        "max_grad_norm": 1,
        "restart_each_round": False,
        **dict.fromkeys(("dropout", "layerdrop", "mask_time_prob", "mask_feature_prob")),
    }

    layers: Annotated[int, Field(ge=0)] | Literal["all"] = "all"
    epochs: Annotated[float, Field(gt=0, le=1000)] = 5
    batch_utterances: Annotated[int, Field(ge=1, le=100_000)] = 32
    learning_rate: PositiveFloat = 5e-5
    warmup_share: Annotated[float, Field(ge=0, le=1)] = 0.1
    weight_decay: NonNegativeFloat = 0
    max_grad_norm: PositiveFloat = 1
    restart_each_round: bool = False
    dropout: Probability | None = None
    layerdrop: Probability | None = None
    mask_time_prob: Probability | None = None
    mask_feature_prob: Probability | None = None
    encoder_layers: Annotated[int, Field(ge=1)] | None = None
    lora_rank: Annotated[int, Field(ge=1, le=MAX_RANK)] | None = None

    @field_validator("layers", mode="wrap")
    @classmethod
    def _validate_layers(cls, value: Any, validate: Any) -> Any:
        try:
            return validate(value.lower() if isinstance(value, str) else value)
        except ValidationError:  # pydantic would report one error for each member of the union.
            raise ValueError("expected `all` or the number of top layers to train") from None

    @model_validator(mode="after")
    def _check_adapted_layers(self) -> Self:
        if self.lora_rank and self.layers == 0:
            raise ValueError("`lora_rank` needs a layer to adapt, but `layers` is 0. Raise `layers`.")
        return self
