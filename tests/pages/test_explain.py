import base64
import hashlib
import io
from datetime import UTC, datetime

import numpy as np
import pytest
import soundfile
from matplotlib.image import imread
from typer.testing import CliRunner

from codecdetect_core import Detector, storage
from codecdetect_core.audio import ArrayRecording
from codecdetect_core.errors import CodecDetectError
from codecdetect_core.result import Result
from codecdetect_jobs.cli import app
from codecdetect_jobs.pages import media
from codecdetect_jobs.pages.explain import explain, verdict
from codecdetect_jobs.pages.render import codec_name
from tests.audio.recordings import encoded, ffmpeg, read_all, speech, written

MARKUP = "<img src=x onerror=alert(1)> \"&amp;' {{ 7 }}.wav"


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    """A mobile party and a silent one, stored as G.711, with its page beside it."""
    path = tmp_path_factory.mktemp("explain") / MARKUP
    path.write_bytes(ffmpeg(encoded("nb.amr"), "-af pan=stereo|c0=c0 -c:a pcm_mulaw", "call.wav"))
    outcome = CliRunner().invoke(app, ["explain", str(path), "--output", str(path.with_name("page.html"))])
    assert outcome.exit_code == 0, outcome.exception
    return path


def test_the_page_says_what_the_detector_found(call, show):
    detector = Detector()
    result, _ = detector.classify(call, timeline=True)
    page = show(call.with_name("page.html"))
    spoken, silent = page.locator(".channel").all()
    assert spoken.locator(".verdict").inner_text() == verdict(result)
    assert spoken.locator(".chain .codec").all_inner_texts() == [codec_name(step) for step in result.chain]
    assert spoken.locator(".timeline b").all_text_contents() == [codec_name(part.codec) for part in result.segments]
    answer, *runners_up = spoken.locator(".scores .codec").all_inner_texts()
    others = sorted(set(result.scores) - {result.codec}, key=result.scores.get)
    assert (answer, runners_up[0]) == (codec_name(result.codec), codec_name(others[-1]))
    assert "no speech" in silent.inner_text()
    record = page.locator(".record").inner_text()
    assert hashlib.sha256(call.read_bytes()).hexdigest() in record
    assert detector.model_sha256 in record
    assert "EVS" in page.locator(".limits").inner_text()


@pytest.mark.parametrize("width", [1200, 380])
def test_the_timeline_and_marks_lie_over_the_spectrogram(call, show, width):
    channel = show(call.with_name("page.html"), width).locator(".channel").first
    picture, marks = channel.locator("img").bounding_box(), channel.locator(".judged path").bounding_box()
    stretches = [stretch.bounding_box() for stretch in channel.locator(".timeline span").all()]
    assert channel.locator("img").evaluate("picture => picture.naturalWidth") > 1000
    assert stretches[0]["x"] == pytest.approx(picture["x"], abs=1)
    assert sum(stretch["width"] for stretch in stretches) == pytest.approx(picture["width"], abs=2)
    assert (
        picture["x"] - 3 <= marks["x"] < marks["x"] + marks["width"] <= picture["x"] + picture["width"] + 3
    )  # its outline


def test_a_click_plays_the_channel_from_there(call, show):
    page = show(call.with_name("page.html"))
    page.locator(".plot").first.click()
    page.locator(".playhead").first.wait_for(state="visible")
    player = page.locator("audio").first
    paused, second, length, source = player.evaluate(
        "audio => [audio.paused, audio.currentTime, audio.duration, audio.src]"
    )
    assert 5.9 < second <= length == pytest.approx(12, abs=0.1)
    assert not paused or second == length
    heard = soundfile.read(io.BytesIO(base64.b64decode(source.partition(",")[2])))[0]
    assert np.array_equal(heard, read_all(call.read_bytes())[:, 0])


def test_a_name_stays_text(call, show):
    page = show(call.with_name("page.html"))
    assert page.locator("h1").inner_text() == MARKUP
    assert page.locator("img").count() == 2


def test_a_long_damaged_recording_gets_excerpts_and_a_warning(tmp_path, show, monkeypatch):
    monkeypatch.setattr(media, "_WHOLE_UP_TO_SAMPLES", 4 * 8000)
    (tmp_path / "cut.wav").write_bytes(encoded("ulaw.wav")[:80_000])
    explain(str(tmp_path / "cut.wav"), str(tmp_path / "page.html"))
    page = show(tmp_path / "page.html")
    assert "cut off after 10.0 of its 12.0 s" in page.locator(".warning").inner_text()
    assert "excerpts" in page.locator(".hint").inner_text()
    assert 0 < sum(page.locator("audio").evaluate_all("all => all.map(a => a.dataset.end - a.dataset.start)")) < 4.01


@pytest.mark.parametrize("sample_rate", [8000, 44100])
def test_a_tone_is_drawn_at_its_time_and_pitch(sample_rate):
    seconds = np.arange(20 * sample_rate) / sample_rate
    tone = np.sin(2 * np.pi * 3000 * seconds) * (seconds > 15) / 2
    ink = 255 - imread(io.BytesIO(media.spectrograms(ArrayRecording(tone, sample_rate), 4000)[0]), "jpeg")[..., 0]
    assert ink[:, -100].argmax() / len(ink) == pytest.approx(0.25, abs=0.02)
    assert (ink[len(ink) // 4] > 128).argmax() / ink.shape[1] == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize(("frames", "sample_rate"), [(1, 8000), (96_000, 192_000)])
def test_odd_recordings_get_a_page(tmp_path, show, frames, sample_rate):
    (tmp_path / "odd.wav").write_bytes(written(speech()[:frames], sample_rate))
    explain(str(tmp_path / "odd.wav"), str(tmp_path / "page.html"))
    assert show(tmp_path / "page.html").locator(".verdict").count() == 1


def test_recording_and_page_in_s3(s3_prefix):
    storage.write_bytes(f"{s3_prefix}/call.ulaw", encoded("bare.ulaw"))
    explain(f"{s3_prefix}/call.ulaw", f"{s3_prefix}/call.html")
    assert hashlib.sha256(encoded("bare.ulaw")).hexdigest().encode() in storage.read_bytes(f"{s3_prefix}/call.html")


def test_nothing_is_written_over_a_recording_or_for_an_unreadable_one(call, tmp_path):
    with pytest.raises(CodecDetectError, match="not overwritten"):
        explain(str(call), str(call))
    (tmp_path / "empty.wav").touch()
    with pytest.raises(CodecDetectError, match=r"empty\.wav: the file is empty"):
        explain(str(tmp_path / "empty.wav"), str(tmp_path / "page.html"))
    assert not (tmp_path / "page.html").exists()


@pytest.mark.parametrize(
    ("chain", "container", "words"),
    [
        (["amr_nb", "g711"], "g711", "The speech went through AMR-NB, then G.711, in which the file is stored."),
        (["g729"], "pcm", "The speech went through G.729, and was then stored without further loss."),
        (["mp3"], "mp3", "The speech went through MP3, the file's own encoding. No earlier codec left a trace."),
        (["unknown", "mp3"], "mp3", "The first codec can't be named. Later the speech went through MP3."),
        (["g729", "unknown"], "wma", "The speech went through G.729, then wma, in which the file is stored."),
        ([], "pcm", "No codec left a trace in the speech. That doesn't prove that it is an original."),
    ],
)
def test_the_chain_in_plain_words(chain, container, words):
    stamp = {"model": "m", "classified_at": datetime.now(UTC)}
    assert (
        verdict(Result(status="ok", codec=(chain or ["pcm"])[0], chain=chain, container_codec=container, **stamp))
        == words
    )


@pytest.mark.parametrize(("confidence", "words"), [(0.95, "speech went"), (0.7, "probably went"), (0.4, "may have")])
def test_the_words_are_no_surer_than_the_answer(confidence, words):
    stamp = {"model": "m", "classified_at": datetime.now(UTC)}
    assert words in verdict(Result(status="ok", codec="g729", chain=["g729"], confidence=confidence, **stamp))
