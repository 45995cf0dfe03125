"""The stored router, and the recogniser that applies it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, model_validator

from fl_app.common.files import hash_file
from fl_app.common.json_record import JsonRecord
from fl_app.errors import UserError
from fl_app.recognition.factory import Options, open_recogniser
from fl_app.recognition.pipeline import iter_batches
from fl_app.recognition.recogniser import BatchLimits, Recogniser, TranscriptSegment, transcribe_by_key
from fl_app.recognition.segmentation import Chunk
from fl_app.routing.classifiers import Classifier
from fl_app.routing.features import compute_features
from fl_app.routing.validation_results import RouterValidation

_BATCH_S = 120


class Route(BaseModel):
    """A recogniser that the router can choose."""

    model: str  # A Hub id or an absolute path.
    hash: str


class Router(JsonRecord):
    """The content of router.json. The classifier predicts an index into `routes`."""

    FILE = "router.json"

    format: Literal[1] = 1
    findings: RouterValidation
    routes: list[Route]
    denoise: bool
    classifier: Classifier

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if max(self.classifier.choices) >= len(self.routes):
            raise ValueError("`classifier` predicts an index outside `routes`")
        return self


def open_router(
    folder: str | Path,
    options: Options | None = None,
    moved: Sequence[Recogniser] = (),
    *,
    allow_unknown_models: bool = False,
) -> Recogniser:
    """Return the router in the directory `folder` as a recogniser.

    Each of `moved` replaces the stored path of the model with the same hash. One that the router was not
    fitted with is an error, unless `allow_unknown_models` is set, as it is for an evaluation.
    """
    directory = Path(folder).parent if Path(folder).name == Router.FILE else Path(folder)
    if not (directory.is_dir() and (router := Router.read(directory))):
        raise UserError(f"{directory}: expected a directory from `fedasr route fit`, found no {Router.FILE}.")
    moved_by_hash = {recogniser.hash: recogniser for recogniser in moved}
    unknown = moved_by_hash.keys() - {route.hash for route in router.routes}
    if unknown and not allow_unknown_models:
        name = moved_by_hash[min(unknown)].name
        raise UserError(f"{name}: the router {directory} was not fitted with this model. Omit it.")
    recognisers = {}
    for choice in sorted(router.classifier.choices):
        route = router.routes[choice]
        recognisers[choice] = moved_by_hash.get(route.hash) or open_recogniser(route.model, options)
        if recognisers[choice].hash != route.hash:
            raise UserError(f"{route.model}: has changed since {directory} was fitted. Fit the router again.")
    return _RoutingRecogniser(str(directory), router, recognisers)


class _RoutingRecogniser(Recogniser):
    def __init__(self, name: str, router: Router, recognisers: dict[int, Recogniser]) -> None:
        self.name, self._router, self._recognisers = name, router, recognisers
        self.hash = hash_file(Path(name, Router.FILE))
        self.lm_hash = next((model.lm_hash for model in recognisers.values() if model.lm_hash), None)
        self._update_settings()

    def set_language(self, language: str | None) -> None:
        for recogniser in self._recognisers.values():
            recogniser.set_language(language)
        self._update_settings()

    def load_model(self) -> BatchLimits:
        for recogniser in self._recognisers.values():
            recogniser.load_model()
        return BatchLimits(_BATCH_S)

    def transcribe_chunks(self, chunks: Sequence[Chunk]) -> list[TranscriptSegment]:
        classifier, denoise = self._router.classifier, self._router.denoise
        features = (compute_features(chunk.samples_without_context, denoise=denoise) for chunk in chunks)
        return transcribe_by_key(chunks, list(map(classifier.predict, features)), self._transcribe_with)

    def _transcribe_with(self, chunks: list[Chunk], choice: int) -> list[TranscriptSegment]:
        recogniser = self._recognisers[choice]
        segments = []
        for batch in iter_batches(recogniser, enumerate(chunks)):
            segments += recogniser.transcribe_chunks([chunks[index] for index, _ in batch])
        return segments

    def rescore(self, segment: TranscriptSegment) -> TranscriptSegment:
        recogniser = next(model for model in self._recognisers.values() if model.hash == segment.model_hash)
        return recogniser.rescore(segment)

    def _update_settings(self) -> None:
        self.settings = "; ".join(recogniser.settings for recogniser in self._recognisers.values())
