"""Why Sharma's CART falls short of the paper: changes one thing at a time, and scores the validation clips.

    python -m benchmarks.papers_gap

As in the paper, each noisy clip goes through all nine conditions. No test clip is read.
"""

import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import typer

from benchmarks.papers import RECIPES
from codecdetect_core.codecs.choice import CodecChoice
from codecdetect_core.codecs.encoders import encode_and_decode
from codecdetect_core.features import framewise, linear_prediction, sharma
from codecdetect_core.features.papers import SHARMA_COLUMNS, SHARMA_FRAME, SharmaFrontEnd
from codecdetect_core.models.folder import Description, Model
from codecdetect_core.models.paper_estimators import fit_cart
from codecdetect_jobs.corpus import list_corpora
from codecdetect_jobs.recipe import load_recipe
from codecdetect_jobs.transcode import Transcode

Clips = dict[str, list[np.ndarray]]  # by condition; the first word of its name is the codec's type
_FOLDS = 3  # in place of ten, to save time
_EDGE = 4 * SHARMA_FRAME
_UNDESCRIBED = Description(name="cart", front_end=SharmaFrontEnd(), window_s=3, classes=())  # only its graph is run


def uncoded(band_hz: tuple[float, float] | None) -> tuple[list[np.ndarray], np.ndarray]:
    """The recipe's noisy speech, a ninth as many clips, and which of them are for training."""
    changes = {"conditions.0.chain": [], "conditions.0.copies": 0.17, "conditions.0.band_hz": band_hz}
    recipe = load_recipe(str(RECIPES / "sharma.toml"), changes | {"corpora.2.copies": 2.5})
    recipe = recipe.model_copy(update={"conditions": recipe.conditions[:1]})
    with tempfile.TemporaryDirectory() as voices:
        items = [item for item in list_corpora(recipe, voices) if item.columns["split"] in ("train", "validation")]
    rows = Transcode(recipe)(items).to_pylist()
    return [np.frombuffer(row["audio"], "<i2") for row in rows], np.array([row["split"] == "train" for row in rows])


def coded(clips: list[np.ndarray]) -> Clips:
    """Whole files as the decoders leave them, with each codec's delay, start-up and padding."""

    def through(given: list[np.ndarray], codec: str, **settings: Any) -> list[np.ndarray]:
        return encode_and_decode(given, [CodecChoice(codec=codec, **settings).draw()] * len(given))

    gsm = through(clips, "gsm_fr")
    return {
        "pcm": clips,
        "g711": through(clips, "g711"),
        "gsm_fr": gsm,
        "transcoded": through(through(gsm, "g711"), "gsm_fr"),
        "mp3": through(clips, "mp3", sample_rate=8000, bitrate_kbps=16),
        **{f"amr_nb {kbps}": through(clips, "amr_nb", bitrate_kbps=kbps) for kbps in (4.75, 5.9, 7.4, 12.2)},
    }


def paper_features(samples: np.ndarray) -> np.ndarray:
    return framewise.moments(sharma.sharma_features(samples))


def other_readings(samples: np.ndarray) -> np.ndarray:
    """Our features, those of the louder frames, eight moments of the residual, and the long-term spectrum."""
    values = sharma.sharma_features(samples)
    energy = values[:, SHARMA_COLUMNS.index("energy")]
    frames = framewise.frame(samples, size=sharma.ORDER + SHARMA_FRAME, hop=SHARMA_FRAME, centre=sharma.ORDER).copy()
    residual = linear_prediction.residual(frames, np.ascontiguousarray(values[:, : sharma.ORDER]))
    of_residual = np.column_stack([framewise.rms(residual), framewise.flatness(framewise.magnitudes(residual))])
    power = np.maximum(framewise.magnitudes(frames[:, sharma.ORDER :], size=sharma.FFT_SIZE), 1e-6) ** 2
    spectrum_db = 10 * np.log10(power).mean(0)
    moments = map(framewise.moments, (values, values[energy >= np.median(energy)], of_residual))
    return np.concatenate([*moments, spectrum_db - spectrum_db.mean()])


def features(
    clips: Clips, describe: Callable[[np.ndarray], np.ndarray], *, edges: bool = False, gain_step_db: float = 0
) -> np.ndarray:
    """Without `edges`, each clip is cut from within its file at a random place, as `transcode` cuts them."""
    rng, types = np.random.default_rng(0), list(dict.fromkeys(name.split()[0] for name in clips))
    vectors = []
    for name, files in clips.items():
        gain = np.float32(10 ** (-gain_step_db * types.index(name.split()[0]) / 20) / 32768)
        for file in files:
            start, length = rng.integers(SHARMA_FRAME, _EDGE), len(clips["pcm"][0]) - _EDGE - SHARMA_FRAME
            vectors.append(describe(gain * (file if edges else file[start : start + length])))
    return np.array(vectors, np.float32)


def hit_rate(vectors: np.ndarray, labels: np.ndarray, training: np.ndarray) -> float:
    names, targets = np.unique(labels, return_inverse=True)
    tree = fit_cart(vectors[training, None], targets[training], len(names), folds=_FOLDS)
    answers = Model(tree.SerializeToString(), _UNDESCRIBED).log_probs(vectors[~training, None]).argmax(1)
    return float((answers == targets[~training]).mean())


def variants() -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Each one's name, and for each clip its features, its condition and whether it is for training."""
    speech, for_training = uncoded(None)
    clips = coded(speech)
    labels, training = np.repeat(list(clips), len(speech)), np.tile(for_training, len(clips))
    width = 4 * len(SHARMA_COLUMNS)
    ours, loud, residual, spectrum = np.split(features(clips, other_readings), [width, 2 * width, 2 * width + 8], 1)
    yield "Our recipe", ours, labels, training
    yield "Moments of the louder half of the frames", loud, labels, training
    yield "With the LPC residual's level and spectral flatness", np.hstack([ours, residual]), labels, training
    yield "With the long-term spectrum, bin by bin", np.hstack([ours, spectrum]), labels, training
    yield "The same utterances in training and scoring", ours, labels, np.random.default_rng(0).permutation(training)
    yield (
        "Whole files, with the codec's delay and padding",
        features(clips, paper_features, edges=True),
        labels,
        training,
    )
    yield (
        "A gain of its own for each codec, 1 dB apart",
        features(clips, paper_features, gain_step_db=1),
        labels,
        training,
    )
    clips = coded(uncoded((300, 3400))[0])
    yield "Speech filtered to 300-3,400 Hz before coding", features(clips, paper_features), labels, training
    yield "The last three together", features(clips, paper_features, edges=True, gain_step_db=1), labels, training


def main() -> None:
    print("| Validation clips | Codec and bit rate | Codec type |\n|---|---|---|")
    for name, vectors, labels, training in variants():
        types = np.array([label.split()[0] for label in labels])
        rates = " | ".join(f"{hit_rate(vectors, each, training):.0%}" for each in (labels, types))
        print(f"| {name} | {rates} |", flush=True)
    print(f"\n{training.sum():,} training clips and {(~training).sum():,} validation clips.")


if __name__ == "__main__":
    typer.run(main)
