"""`fedasr voice` on a corpus: its error rates and times, and its formants against Praat's."""

import csv
import json
import tempfile
import time
import warnings
import zipfile
from pathlib import Path
from statistics import mean, median

import numpy as np
import soundfile
from process_metrics import FEDASR, measure_command
from table import Row, create_parser, print_results

from fl_app.audio.segment_reader import read_audio
from fl_app.corpus.load import Corpus
from fl_app.corpus.utterance import Utterance
from fl_app.voice import formants
from fl_app.voice.case_recordings import ComparisonOptions
from fl_app.voice.compare import compare_recordings
from fl_app.voice.speakers import group_rows_by_speaker
from fl_app.voice.speech_extraction import remove_non_speech


def export_resemblyzer(wheel: Path, path: Path) -> Path:
    """Export its LSTM, run on the first and last 1.6 s of a clip: a real encoder that needs no model hub."""
    import torch
    from transformers.audio_utils import mel_filter_bank

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.lstm, self.linear = torch.nn.LSTM(40, 256, 3, batch_first=True), torch.nn.Linear(256, 256)
            dft = np.fft.rfft(np.diag(np.hanning(401)[:400])).T
            self.dft = torch.tensor(np.vstack([dft.real, dft.imag])[:, None]).float()
            self.mels = torch.tensor(mel_filter_bank(201, 40, 0, 8000, 16000, "slaney", "slaney")).float()

        def forward(self, samples: torch.Tensor) -> torch.Tensor:
            normalised = samples * 10 ** (-30 / 20) / samples.square().mean().sqrt()
            powers = torch.conv1d(normalised[:, None], self.dft, stride=160, padding=200).square()
            energies = (powers[:, :201] + powers[:, 201:]).transpose(1, 2) @ self.mels
            _, (states, _) = self.lstm(torch.cat([energies[:, :160], energies[:, -160:]]))
            return torch.nn.functional.normalize(self.linear(states[-1]).relu()).mean(0, keepdim=True)

    with zipfile.ZipFile(wheel) as archive, archive.open("resemblyzer/pretrained.pt") as weights:
        state = torch.load(weights, map_location="cpu", weights_only=True)["model_state"]
    encoder = Encoder()
    encoder.load_state_dict({name: state[name] for name in encoder.state_dict()})
    with warnings.catch_warnings(action="ignore"):
        axes = {"input_names": ["samples"], "dynamic_axes": {"samples": {1: "length"}}}
        torch.onnx.export(encoder, (torch.ones(1, 48000),), path, dynamo=False, **axes)
    return path


def measure_action(target_s: int, action: str, *arguments: object, repeats: int) -> list[Row]:
    costs = [measure_command(FEDASR, "voice", action, *arguments) for _ in range(repeats)]
    return [
        Row(f"voice {action}", "s", median(cost.wall_s for cost in costs), target=str(target_s)),
        Row(f"voice {action}, CPU time", "s", mean(cost.cpu_s for cost in costs)),
    ]


def read_error_rates(system: Path) -> list[Row]:
    from lir.data.models import LLRData
    from lir.metrics import cllr

    conditions, rows = json.loads((system / "validation.json").read_text())["conditions"], []
    for condition, results in conditions.items():
        parts = {f"fused, {part} speakers": systems["fused"] for part, systems in results["by_part"].items()}
        for name, metrics in (results["systems"] | parts).items():
            targets = ("3.2", "0.137") if (condition, name) == ("recorded", "fused") else (None, None)
            rows.append(Row(f"{condition}, {name}: EER", "%", 100 * metrics["eer"], target=targets[0]))
            rows.append(Row(f"{condition}, {name}: Cllr", "bits", metrics["cllr"], target=targets[1]))
    with (system / "trials.csv").open(encoding="utf-8-sig") as file:
        trials = [
            row for row in csv.DictReader(file) if (row["condition"], row["whole"]) == ("recorded", "1")
        ]
    ratios, is_same = np.array([(float(row["fused"]), row["kind"] == "same") for row in trials]).T
    lir_cllr = cllr(LLRData(features=ratios, labels=is_same.astype(int)))
    fused_cllr = conditions["recorded"]["systems"]["fused"]["cllr"]
    low_end = conditions["recorded"]["fusion_gain"]["cllr_interval"][0]
    return [
        *rows,
        Row("Cllr of the fusion less its best part, low end of the interval", "bits", low_end, target="0"),
        Row.from_costs("fused Cllr, against lir", "bits", fused_cllr, lir_cllr, "1x"),
    ]


def measure_formants(clips: list[np.ndarray]) -> list[Row]:
    import parselmouth

    differences, fedasr_s, praat_s = [], 0.0, 0.0
    # Praat centres its frames on the waveform, so at this length they align with fedasr's.
    for samples in (clip[: len(clip) // 160 * 160 - 159] for clip in clips):
        start_s = time.process_time()
        tracks = formants.track_formants(samples)
        middle_s = time.process_time()
        praat = parselmouth.Sound(samples.astype(float), 16000).to_formant_burg(formants.STEP_S)
        fedasr_s, praat_s = fedasr_s + middle_s - start_s, praat_s + time.process_time() - middle_s
        for frame in np.flatnonzero(tracks.is_vowel):
            time_s = formants.WINDOW_S / 2 + frame * formants.STEP_S
            praat_hz = [praat.get_value_at_time(number, time_s) for number in (1, 2, 3, 4)]
            differences.append(np.abs(tracks.frequencies_hz[frame] / praat_hz - 1))
    audio_s, medians = sum(map(len, clips)) / 16000, enumerate(np.nanmedian(differences, 0), 1)
    return [
        *(Row(f"F{number}: median distance from Praat's", "%", 100 * value) for number, value in medians),
        Row.from_speeds("formants, against Praat", "audio-s/CPU-s", audio_s / fedasr_s, audio_s / praat_s),
    ]


def read_speech(rows: list[Utterance]) -> np.ndarray:
    return np.concatenate([remove_non_speech(read_audio(row.path, row.segment, max_s=120)) for row in rows])


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--embedding", default="none", help="as for `voice evaluate` (default: none)")
    parser.add_argument("--resemblyzer", type=Path, help="its wheel, to use as the embedding")
    parser.add_argument("--out", type=Path, help="keep the validation here, and the ONNX encoder beside it")
    args = parser.parse_args()
    speakers = list(group_rows_by_speaker(list(Corpus(args.corpus))).values())
    with tempfile.TemporaryDirectory() as scratch:
        system, model = args.out or Path(scratch, "system"), args.embedding
        pair = Path(scratch, "known.wav"), Path(scratch, "questioned.wav")
        if args.resemblyzer:
            model = export_resemblyzer(args.resemblyzer, system.with_name("resemblyzer.onnx"))
        times = measure_action(300, "evaluate", args.corpus, "--out", system, "--embedding", model, repeats=1)
        for index, path in enumerate(pair):
            soundfile.write(path, read_speech(speakers[0][index::2]), 16000)
        if reasons := compare_recordings(*pair, system, ComparisonOptions(allow_trim=True))[0].reasons:
            raise SystemExit(f"The pair gets no likelihood ratio, so it cannot be timed. {reasons[0]}")
        times += measure_action(3, "compare", *pair, "--system", system, "--trim", repeats=5)
        formant_rows = measure_formants([read_speech(rows[:1]) for rows in speakers])
        print_results([*read_error_rates(system), *times, *formant_rows], args.json)


if __name__ == "__main__":
    main()
