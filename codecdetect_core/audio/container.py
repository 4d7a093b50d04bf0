"""Everything else that holds sound, through FFmpeg's demuxers: MP4, Ogg, Matroska, ASF, video files and more."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NoReturn

import av

from codecdetect_core.audio import amr, ffmpeg
from codecdetect_core.audio.cuts import is_chained_ogg
from codecdetect_core.audio.encodings import Samples
from codecdetect_core.audio.recording import UNDECODABLE_PART, Piece, Recording, SequentialRecording
from codecdetect_core.audio.source import Source, View
from codecdetect_core.errors import RecordingError

_WARM_UP_S = 0.5
_CELT_WARM_UP_S = 0.24  # leaves errors 60 dB down; Opus's other modes predict from the past, and need it all
_CLOCK_JITTER_S = 0.1  # a larger step in the timestamps is a pause in which nothing was sent
_COUNTED_UP_TO_S = 1200
_MAX_READ_ERRORS = 100
_UNSEEKABLE = {"wav", "nistsphere", "shn", "dss", "voc", "qcp", "rm"}
_CLOCK_MAY_RESTART = {"mpegts", "mpeg"}
_ESTIMATED_LENGTH = {"aac", "ac3", "ilbc", "qcp", "wav", "nistsphere", "shn", "dss", "voc", "mpeg", "mpegts"}


def open_container(
    source: Source, demuxer: str, start: int = 0, prefix: bytes = b"", encoding_name: str | None = None
) -> Recording:
    """`demuxer` reads `prefix` and then the source from `start`. `encoding_name` serves the message of a refusal."""
    first = _Track(source, demuxer, start, prefix, encoding_name, 0)
    tracks = [first]
    for index in range(1, first.track_count):
        with suppress(RecordingError):
            tracks.append(_Track(source, demuxer, start, prefix, encoding_name, index))
    alike = [track for track in tracks if (track.encoding, track.sample_rate) == (first.encoding, first.sample_rate)]
    if len(alike) < first.track_count:
        first.note_damage(f"only {len(alike)} of its {first.track_count} sound tracks were read: the others differ")
    return first if len(alike) == 1 else _Tracks(alike)


def _refuse_nested_open(*_: object) -> NoReturn:
    raise RecordingError("it refers to other files, which are never opened", "unsupported")


class _Track(SequentialRecording):
    def __init__(
        self, source: Source, demuxer: str, start: int, prefix: bytes, encoding_name: str | None, index: int
    ) -> None:
        self._file, self._demuxer, self._index = View(source, start, prefix), demuxer, index
        self._open()
        codec = self._stream.codec_context
        if codec is None:
            named = encoding_name or f"the sound track of this {demuxer} file"
            raise RecordingError(f"there is no decoder for its encoding ({named})", "unsupported")
        self.encoding, self.damage = codec.codec.canonical_name, None
        self._tick_s = float(self._stream.time_base or 1 / (codec.sample_rate or 1))
        promised_s, stated_bit_rate = self._promised_s(), codec.bit_rate

        # Headers can be wrong about the rate and channels, as with HE-AAC, so the first decoded frame decides.
        frame = next(self._decode(self._packets()), None)
        damage = self.damage
        if frame is None:
            raise RecordingError(f"none of its {self.encoding} sound can be decoded")
        super().__init__(self.encoding, frame.sample_rate, frame.layout.nb_channels, source)
        self.damage = damage
        self._origin = frame.pts or 0
        self._overlap_s = frame.samples / frame.sample_rate if (self.encoding, codec.profile) == ("aac", "LC") else None
        self._is_one_opus_stream = self.encoding == "opus" and (codec.extradata or b"")[18:19] == b"\0"
        # Counting samples from the start is always right, but slow. The timestamps serve where they can be trusted.
        short = (promised_s or 0) <= _COUNTED_UP_TO_S
        self._seeks = not (
            frame.pts is None
            or demuxer in _UNSEEKABLE
            or (short and demuxer in _CLOCK_MAY_RESTART)
            or (short and not self.lossy and self._tick_s * self.sample_rate > 1)
            or (demuxer == "ogg" and len(self._container.streams) == 1 and is_chained_ogg(source, start))
        )
        self.frames = self._measure(promised_s)
        if not self._seeks:
            self._decode_through_s = math.inf
        # Some formats count their length from time zero, though their sound starts later.
        missing_s = (promised_s or 0) - max(self._origin, 0) * self._tick_s - self.duration_s
        if promised_s and missing_s > 1 and demuxer not in _ESTIMATED_LENGTH:
            self.damage = None
            self.note_promised_length(self.duration_s + missing_s)
        if self.encoding in amr.MODES_KBPS:
            headers = bytes(bytes(packet)[0] for packet in islice(self._packets_from(self.duration_s / 2), 250))
            self.bitrate_kbps = amr.usual_kbps(self.encoding, headers)
        elif self.lossy and not self.bitrate_kbps:
            sound_only = demuxer == "ogg" and len(self._container.streams) == 1 and self.duration_s > 5
            bit_rate = stated_bit_rate or sound_only * source.size * 8 / max(self.duration_s, 1)
            self.bitrate_kbps = round(bit_rate / 1000, 1) or None

    def close(self) -> None:
        self._container.close()

    def _open(self) -> None:
        self._file.seek(0)
        try:
            # The demuxer is named, never probed for, so no playlist is ever run; and whatever it asks for is refused.
            self._container = av.open(
                self._file,
                "r",
                format=self._demuxer,
                container_options={"protocol_whitelist": "none"},
                io_open=_refuse_nested_open,
            )
        except (av.FFmpegError, ValueError) as error:
            if self._demuxer == "mp4":
                raise RecordingError("its MP4 index is missing or damaged, as when a recording is cut off") from error
            raise RecordingError(f"its {self._demuxer} header is cut off or damaged") from error
        tracks = self._container.streams.audio
        if len(tracks) <= self._index:
            raise RecordingError("it has no sound track")
        self.track_count, self._stream = len(tracks), tracks[self._index]
        for stream in self._container.streams:
            if stream.index != self._stream.index:
                stream.discard = av.stream.Discard.all

    def _promised_s(self) -> float | None:
        if self._stream.duration:
            return self._stream.duration * self._tick_s
        # Matroska gives the length of the whole only, which a picture or another track may outlast.
        whole = self._container.duration
        return whole / av.time_base if whole and len(self._container.streams) == 1 else None

    def _measure(self, promised_s: float | None) -> int:
        """The true length: where the last packet's samples end."""
        end = 0
        if self._seeks:
            stated_s = promised_s or (self._container.duration or 0) / av.time_base
            believable_s = stated_s + 60 if stated_s and self._demuxer not in _ESTIMATED_LENGTH else math.inf
            for position in (self._position(p.pts) for p in self._packets_from(stated_s) if p.pts is not None):
                if not end - self.sample_rate <= position <= believable_s * self.sample_rate:
                    self._seeks, end = False, 0  # the clock runs backwards or leaps
                    break
                end = self._check_length(position)
        for position, samples in self._pieces_from(end):
            end = self._check_length(position + len(samples))
        return end

    def _position(self, pts: int) -> int:
        return round((pts - self._origin) * self._tick_s * self.sample_rate)

    def _packets(self) -> Iterator[av.Packet]:
        for _ in range(_MAX_READ_ERRORS):
            try:
                yield from (packet for packet in self._container.demux(self._stream) if packet.size)
                return
            except (av.FFmpegError, IndexError):  # PyAV raises IndexError when damage looks like a new stream
                self.note_damage(UNDECODABLE_PART)

    def _warm_up_s(self, packet: av.Packet) -> float:
        """How long a decoder that starts with this packet must run before its output is right."""
        if self._overlap_s:
            return self._overlap_s + 2 * self._tick_s  # timestamps may be rounded
        return _CELT_WARM_UP_S if self._is_one_opus_stream and memoryview(packet)[0] >= 0x80 else _WARM_UP_S

    def _packets_from(self, seconds: float) -> Iterator[av.Packet]:
        """Packets from early enough to warm the decoder up by `seconds`."""
        target = self._origin + int((seconds - _WARM_UP_S) / self._tick_s)
        # A demuxer may land after its target, or at the very end. Then it is asked for an earlier place.
        for margin_s in (0, 2, 30):
            if not self._seeks or seconds <= _WARM_UP_S + margin_s:
                break
            try:
                self._container.seek(target - int(margin_s / self._tick_s), stream=self._stream)
            except (av.FFmpegError, OverflowError):
                continue
            packets = self._packets()
            first = next(packets, None)
            if first is not None and self._demuxer == "ogg" and self.encoding != "opus":
                # FFmpeg lands at the start of a page, but may stamp it with the time of a packet further in.
                page = first.pos
                first = next((packet for packet in packets if packet.pos != page), None)
            if first is None or first.pts is None or first.pts > target + _WARM_UP_S / 2 / self._tick_s:
                continue
            for packet in packets:
                if packet.pts is None or (packet.pts - self._origin) * self._tick_s > seconds - self._warm_up_s(packet):
                    yield from chain([first, packet], packets)
                    return
                first = packet
            yield first
            return
        self.close()
        self._open()
        yield from self._packets()

    def _decode(self, packets: Iterator[av.Packet]) -> Iterator[av.AudioFrame]:
        for packet in packets:
            try:
                yield from self._stream.decode(packet)
            except av.FFmpegError:
                self.note_damage(UNDECODABLE_PART)
        with suppress(av.FFmpegError):
            yield from self._stream.decode(None)

    def _pieces_from(self, start: int) -> Iterator[Piece]:
        packets = self._packets_from(start / self.sample_rate)
        position, jitter = None, _CLOCK_JITTER_S * self.sample_rate
        for frame in self._decode(packets):
            if frame.sample_rate != self.sample_rate:
                self.note_damage("its sample rate changes part-way, and only the first rate's sound was read")
                continue
            # Timestamps are rounded, so they place the first frame and the pauses, and counting does the rest.
            stamped = self._position(frame.pts) if self._seeks and frame.pts is not None else 0
            if position is None or position + jitter < stamped < (self.frames or math.inf):
                position = stamped
            yield position, ffmpeg.with_channels(ffmpeg.samples_of(frame), self.channels)
            position += frame.samples


class _Tracks(Recording):
    """Recorders may keep each party in a track of its own. The tracks' channels are numbered in one row."""

    def __init__(self, tracks: list[_Track]) -> None:
        super().__init__(tracks[0].encoding, tracks[0].sample_rate, sum(track.channels for track in tracks))
        self._tracks = tracks
        self.frames = max(track.frames for track in tracks)
        self.bitrate_kbps, self.damage = tracks[0].bitrate_kbps, tracks[0].damage

    def close(self) -> None:
        for track in self._tracks:
            track.close()

    def _fill(self, block: Samples, start: int) -> None:
        first = 0
        for track in self._tracks:
            block[:, first : first + track.channels] = track.read_many([start], len(block))[0]
            first += track.channels
        self.damage = self.damage or next((track.damage for track in self._tracks if track.damage), None)
