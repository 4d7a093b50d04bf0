"""From a file to its rows, through the shipped model."""

import dataclasses
import io

import numpy as np
import pytest

from codecdetect_core import Detector, storage
from tests.audio.recordings import FORMATS, LOSSLESS, encoded, speech
from tests.audio.test_damage import corrupted


@pytest.fixture(scope="module")
def detector():
    return Detector()


def answer(results):
    (result,) = results
    return dataclasses.replace(result, path=None, size_bytes=None, modified_at=None, classified_at=None)


def test_the_same_speech_gives_the_same_result_from_anywhere(detector, tmp_path, s3_prefix):
    expected = answer(detector.classify_samples(speech(), 8000))
    assert expected.status == "ok"
    for name in LOSSLESS.keys() - {"plain.w64"}:  # which FFmpeg makes three samples longer
        (tmp_path / name).write_bytes(encoded(name))
        assert answer(detector.classify(tmp_path / name)) == expected, name
    for name in "s16le.wav", "plain.flac", "alac.m4a":
        storage.write_bytes(f"{s3_prefix}/{name}", encoded(name))
        for source in f"{s3_prefix}/{name}", encoded(name), io.BytesIO(encoded(name)):
            assert answer(detector.classify(source)) == expected, name


@pytest.mark.parametrize("name", FORMATS)
def test_a_corrupted_file_always_gets_its_rows(detector, name):
    for seed in range(500, 503):
        results = detector.classify(corrupted(encoded(name), np.random.default_rng(seed)), timeline=seed == 500)
        assert results
        for result in results:
            assert np.isfinite(result.confidence) if result.status == "ok" else result.message, seed
