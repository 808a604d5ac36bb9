"""Carries a source's audio into the annotated video."""

import logging
from collections.abc import Iterator
from fractions import Fraction
from typing import cast

import av

from yolov3.media.sources import Source
from yolov3.media.video import open_container

log = logging.getLogger(__name__)

COPIED_CODECS = ("aac", "mp3")
"""What MP4 holds and browsers play. Anything else is encoded as AAC."""
AAC_RATE = 48000
CLOCK_JUMP = 0.5
"""Where a clock steps back by more seconds than this, as between joined recordings, the output's runs on."""


class AudioTracks:
    """Reads the source a second time, keeping pace with the video. Times in the output start at `origin`."""

    def __init__(self, source: Source, output: av.container.OutputContainer, origin: float, timeout: float) -> None:
        self._input, self._output, self._origin = open_container(source, timeout), output, origin
        self._targets: dict[int, av.AudioStream] = {}
        self._encoded: set[int] = set()
        for track in self._input.streams.audio:
            if not track.codec_context:
                log.warning("%s: audio track %d cannot be decoded and is left out", source.name, track.index)
            # Without extradata the codec's set-up travels in the packets, as in MPEG-TS, and MP4 needs it first.
            elif track.codec.canonical_name in COPIED_CODECS and (
                track.codec_context.extradata or track.codec.name != "aac"
            ):
                self._targets[track.index] = output.add_stream_from_template(track)
            else:
                layout = {1: "mono", 6: "5.1", 8: "7.1"}.get(track.channels, "stereo")
                self._targets[track.index] = output.add_stream("aac", AAC_RATE, layout=layout)
                self._encoded.add(track.index)
        self._resamplers: dict[tuple[int, str, str, int], av.AudioResampler] = {}
        self._latest: dict[int, Fraction] = {}
        self._packets = self._read()
        self._next = next(self._packets, None)

    def _read(self) -> Iterator[av.Packet]:
        """Packets on the output's clock."""
        shifts: dict[int, int] = {}
        due: dict[int, int] = {}
        try:
            for packet in self._input.demux(*(self._input.streams[index] for index in self._targets)):
                if packet.size and packet.dts is not None and (index := packet.stream_index) in self._targets:
                    time = packet.dts + shifts.setdefault(index, -round(self._origin / packet.time_base))
                    if (step_back := due.get(index, time) - time) * packet.time_base > CLOCK_JUMP:
                        shifts[index], time = shifts[index] + step_back, due[index]
                    packet.pts = packet.dts = time
                    due[index] = time + (packet.duration or 1)
                    yield packet
        except av.FFmpegError:
            return  # The video's reader meets the same damage, and reports it.

    def copy_until(self, seconds: float) -> None:
        while (packet := self._next) and (packet.dts or 0) * packet.time_base <= seconds:
            self._next = next(self._packets, None)
            if (index := packet.stream_index) in self._encoded:
                self._encode(index, packet)
            else:
                packet.stream = self._targets[index]
                self._mux(index, [packet])

    def _encode(self, index: int, packet: av.Packet) -> None:
        target = self._targets[index]
        try:
            sounds = cast(av.AudioStream, packet.stream).decode(packet)
        except av.FFmpegError:
            return
        for sound in sounds:
            kind = (index, sound.format.name, sound.layout.name, sound.rate)
            if kind not in self._resamplers:
                self._resamplers[kind] = av.AudioResampler("fltp", target.layout, AAC_RATE)
            sound.time_base = packet.time_base
            for converted in self._resamplers[kind].resample(sound):
                self._mux(index, target.encode(converted))

    def _mux(self, index: int, packets: list[av.Packet]) -> None:
        for packet in packets:
            time = (packet.dts or 0) * packet.time_base
            # MP4 refuses a clock that runs backwards, as it may after damage.
            if index not in self._latest or time > self._latest[index]:
                self._latest[index] = time
                self._output.mux(packet)

    def close(self) -> None:
        try:
            for index in self._encoded:
                self._mux(index, self._targets[index].encode(None))
        finally:
            self._input.close()
