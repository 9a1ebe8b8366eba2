"""Frames of a video file by their number, and lossless video."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from heptad.shared.errors import InputError

from .pictures import check_size
from .storage import check_file, reading

# Containers alone: FFmpeg would also follow a playlist to other files.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi"}
_KEY_FRAME_EVERY = 20


def check_video(path: Path, purpose: str) -> None:
    """Refuse a video that is missing, or an MP4 file that is cut short, from the sizes of its top-level boxes."""
    check_file(path, purpose)
    with reading(path), path.open("rb") as stream:
        if stream.read(8)[4:] != b"ftyp":
            return
        size, start, whole = path.stat().st_size, 0, set()
        while start + 16 <= size:
            stream.seek(start)
            length, kind, long_length = struct.unpack(">I4sQ", stream.read(16))
            length = {0: size - start, 1: long_length}.get(length, length)
            if length < 8 or start + length > size:
                break
            whole.add(kind)
            start += length
    if not whole >= {b"moov", b"mdat"}:
        raise InputError(f"{path}: is cut short or was never finished; it should hold {purpose}")


@dataclass(frozen=True)
class FrameIndex:
    """The presentation stamps of a video's frames and of its key frames, in order. Frame n is the one at stamps[n]."""

    stamps: NDArray[np.int64]
    keys: NDArray[np.int64]
    tick: float

    def nearest(self, seconds: NDArray[np.float64]) -> NDArray[np.int64]:
        """Return the number of the frame nearest to each time. A time past the last frame gives the frame count."""
        times = self.stamps * self.tick
        after = 2 * times[-1] - times[-2] if len(times) > 1 else np.inf
        return np.searchsorted((times + np.append(times[1:], after)) / 2, seconds)


class VideoReader:
    """An open video, which decodes on from where it stands unless a key frame is nearer to what is wanted."""

    def __init__(self, path: Path, index: FrameIndex | None = None) -> None:
        self.path = path
        with reading(path, av.FFmpegError):
            self._container: InputContainer = av.open(
                str(path.absolute()), container_options=_CONTAINERS, metadata_errors="ignore"
            )
            try:
                if not self._container.streams.video:
                    raise InputError(f"{path}: holds no video")
                self._stream = self._container.streams.video[0]
                check_size(self._stream.height, self._stream.width, path)
                self.index = index or self._indexed()
            except BaseException:
                self.close()
                raise
        self._converter = VideoReformatter()
        self._decoded: Iterator[av.VideoFrame] = iter(())
        self._stamp: int | None = None

    def close(self) -> None:
        self._container.close()

    def frames(self, numbers: NDArray[np.int64]) -> Iterator[NDArray[np.uint8]]:
        """Yield the RGB frames with these numbers."""
        for number in numbers.tolist():
            with reading(f"{self.path}, frame {number}", av.FFmpegError):
                frame = self._find(int(self.index.stamps[number]))
                if frame is None or frame.is_corrupt:
                    raise InputError(f"{self.path}, frame {number}: is damaged and cannot be decoded")
                pixels = self._converter.reformat(frame, format="rgb24").to_ndarray()
            yield pixels.astype(np.uint8, copy=False)

    def _indexed(self) -> FrameIndex:
        """List the packets without decoding them. Those that an edit list discards are no frames."""
        stamps, keys = [], []
        for packet in self._container.demux(self._stream):
            if packet.size and packet.pts is not None:
                if not packet.is_discard:
                    stamps.append(packet.pts)
                if packet.is_keyframe:
                    keys.append(packet.pts)
        if not stamps or not self._stream.time_base:
            raise InputError(f"{self.path}: holds no frames")
        return FrameIndex(np.sort(stamps), np.sort(keys or stamps[:1]), float(self._stream.time_base))

    def _find(self, stamp: int) -> av.VideoFrame | None:
        key = self._key_before(stamp)
        ahead = self._stamp is not None and self._stamp < stamp and self._number(key) <= self._number(self._stamp) + 1
        if ahead and (frame := self._advance(stamp)):
            return frame
        # A demuxer may seek by decoding order and land too late, so the key frame before is tried as well.
        for start in (key, self._key_before(key - 1)):
            self._container.seek(start, stream=self._stream, backward=True)
            self._decoded = self._container.decode(self._stream)
            if frame := self._advance(stamp):
                return frame
        return None

    def _number(self, stamp: int) -> int:
        return int(self.index.stamps.searchsorted(stamp))

    def _key_before(self, stamp: int) -> int:
        return int(self.index.keys[max(0, int(self.index.keys.searchsorted(stamp, "right")) - 1)])

    def _advance(self, stamp: int) -> av.VideoFrame | None:
        for frame in self._decoded:
            self._stamp = frame.pts
            if frame.pts is not None and frame.pts >= stamp:
                return frame if frame.pts == stamp else None
        return None


class VideoWriter:
    """An MP4 file in H.264's lossless RGB mode, in which each episode starts on a key frame."""

    def __init__(self, path: Path, fps: int, height: int, width: int) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(str(path.absolute()), "w", format="mp4")
        options = {"qp": "0", "preset": "ultrafast", "g": str(_KEY_FRAME_EVERY), "forced-idr": "1"}
        stream = self._container.add_stream("libx264rgb", rate=fps, options=options)
        assert isinstance(stream, av.VideoStream)
        stream.height, stream.width, stream.pix_fmt = height, width, "rgb24"
        self._stream, self._tick = stream, Fraction(1, fps)
        self.count = self.bytes = 0

    def add(self, frames: NDArray[np.uint8]) -> None:
        """Append an episode's frames (T, H, W, 3)."""
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = self.count, self._tick
            frame.pict_type = PictureType.NONE if number else PictureType.I
            self._encode(frame)
            self.count += 1

    def finish(self) -> None:
        """Write the frames that the encoder still holds, and the file's index."""
        self._encode(None)
        self.close()

    def close(self) -> None:
        self._container.close()

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            self.bytes += packet.size
            self._container.mux(packet)
