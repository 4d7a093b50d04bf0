"""One recording's page, for someone who must defend the answer."""

import hashlib
from dataclasses import dataclass

from codecdetect_core import Detector, storage
from codecdetect_core.audio import RawFormat, open_recording
from codecdetect_core.errors import CodecDetectError, RecordingError
from codecdetect_core.labels import LABELS, PCM, UNKNOWN, display_name
from codecdetect_core.result import Result
from codecdetect_jobs.pages import media
from codecdetect_jobs.pages.render import check_destination, write_page
from codecdetect_jobs.terminal import printable

_TYPICAL_USES = {
    "g711": "landlines, trunks and call recorders",
    "g722": "wideband desk phones",
    "g723_1": "older internet telephony",
    "g726": "cordless phones and trunks",
    "g729": "VoIP trunks",
    "gsm_fr": "early mobile networks, voicemail and call recorders",
    "amr_nb": "2G and 3G mobile calls",
    "amr_wb": "HD voice and VoLTE mobile calls",
    "speex": "older softphones",
    "opus": "WebRTC and messaging apps",
    "mp3": "stored recordings",
    "aac": "phone recorders and video",
    "vorbis": "stored recordings",
    "codec2": "digital radio",
    "ima_adpcm": "dictation machines and call recorders",
}
_SCORES_SHOWN = 5
_TICK_STEPS_S = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 28800)


@dataclass(frozen=True)
class Channel:
    result: Result
    verdict: str
    steps: list[str]
    scores: list[tuple[str, float]]  # the answer's, then the highest
    judged: list[tuple[float, float]]
    picture: bytes
    clips: list[media.Clip]


def explain(path: str, page: str, *, model: str | None = None, raw: RawFormat | None = None) -> None:
    """Judges the whole of the recording at `path`, and writes its page."""
    check_destination(page)
    detector = Detector(model)
    entry = storage.stat(path)
    try:
        with storage.open_read(entry) as file, open_recording(file, name=entry.path, raw=raw) as recording:
            findings = detector.examine(recording, timeline=True)
            widest_hz = max(finding.result.bandwidth_hz or 0 for finding in findings)
            top_hz = min(recording.sample_rate / 2, max(8000, 1.25 * widest_hz))
            channels = [
                Channel(
                    finding.result,
                    verdict(finding.result),
                    _steps(finding.result),
                    _leading_scores(finding.result),
                    _merged(finding.windows),
                    picture,
                    media.clips(recording, finding.result, sorted(finding.windows)),
                )
                for finding, picture in zip(findings, media.spectrograms(recording, top_hz), strict=True)
            ]
            file.seek(0)
            file_sha256 = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    except RecordingError as error:
        raise CodecDetectError(printable(f"Can't explain {entry.path}: {error}")) from error

    step_s = next(step for step in _TICK_STEPS_S if recording.duration_s / step <= 8)
    write_page(
        "explain.html",
        page,
        entry=entry,
        name=entry.path.rpartition("/")[2],
        recording=recording,
        channels=channels,
        top_hz=top_hz,
        ticks_s=[n * step_s for n in range(int(recording.duration_s / step_s + 0.75) or 1)],
        ticks_hz=range(0, int(top_hz * 0.97), 1000 * max(1, round(top_hz / 4000))),
        typical_uses=_TYPICAL_USES,
        file_sha256=file_sha256,
        model_id=detector.model_id,
        model_sha256=detector.model_sha256,
    )


def verdict(result: Result) -> str:
    """The chain in plain words, which sound no surer than the answer is."""
    if result.status != "ok" or not result.codec:
        return "There is no speech to judge."
    if result.codec == PCM:
        finding = "No codec" if (result.confidence or 1) >= 0.9 else "Most likely no codec"
        return f"{finding} left a trace in the speech. That doesn't prove that it is an original."
    speech = "Most of the speech" if result.also_found or len(result.segments or []) > 1 else "The speech"
    doubt = 1 - (result.confidence or 1)
    went = "may have gone" if doubt > 0.5 else "probably went" if doubt > 0.1 else "went"
    first, *later = (display_name(step) for step in _steps(result))
    if result.bitrate_kbps:
        first += f" at {result.bitrate_kbps:g} kbit/s"
    if result.codec == UNKNOWN:
        return "The first codec can't be named." + (
            f" Later the speech went through {', then '.join(later)}." if later else ""
        )
    if not later and result.container_codec == result.codec:
        return f"{speech} {went} through {first}, the file's own encoding. No earlier codec left a trace."
    stored = result.container_codec == PCM
    ending = ", and was then stored without further loss." if stored else ", in which the file is stored."
    known_ending = stored or _steps(result)[-1:] == [result.container_codec]
    return f"{speech} {went} through {', then '.join([first, *later])}{ending if known_ending else '.'}"


def _steps(result: Result) -> list[str]:
    """The chain, in which a last step that is no label takes the name that the header gives it."""
    container = result.container_codec or PCM
    named_by_header = len(result.chain) > 1 and result.chain[-1] == UNKNOWN and container not in LABELS
    return [*result.chain[:-1], container] if named_by_header else result.chain


def _leading_scores(result: Result) -> list[tuple[str, float]]:
    scores = [(label, score) for label, score in result.scores.items() if score > 0 or label == result.codec]
    return sorted(scores, key=lambda score: (score[0] != result.codec, -score[1]))[:_SCORES_SHOWN]


def _merged(windows: list[tuple[float, float]]) -> list[tuple[float, float]]:
    spans: list[tuple[float, float]] = []
    for start_s, end_s in sorted(windows):
        if spans and start_s <= spans[-1][1] + 1e-3:
            start_s, end_s = spans[-1][0], max(spans.pop()[1], end_s)
        spans.append((start_s, end_s))
    return spans
