"""The binary files of event cameras and silicon cochleas: N-MNIST, and AEDAT 1 to 4."""

import re
import struct
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from heptad.shared.errors import InputError
from heptad.snn.data.recordings import Array, Events
from heptad.snn.data.tree import File

MOST_BYTES = 1 << 31
MOST_EVENTS = 1 << 28

_HEADER_LINE = re.compile(rb"#[^\x00-\x08\x0e-\x1f\n]*\n")
_HEADER_ENDS = (b"#!END-HEADER", b"#End Of ASCII Header")
_CHIPS = {
    "dvs128|tmpdiff128": (2, 128, 128),
    "davis240|sbret": (2, 180, 240),
    "davis346": (2, 260, 346),
    "davis640": (2, 480, 640),
    "davis128": (2, 128, 128),
}
# type, source, bytes per event, offset of the time, overflows of the time, capacity, events, valid events
_PACKET = struct.Struct("<hhiiiiii")


def read_nmnist(content: bytes, place: str) -> Events:
    """Read five bytes per event: x, y, a bit of polarity and 23 of microseconds. y = 240 adds 2¹³ µs to the clock."""
    if len(content) % 5:
        raise InputError(f"{place}: has {len(content):,} bytes, but N-MNIST events have 5 each; is it cut short?")
    x, y, high, middle, low = np.frombuffer(content, np.uint8).reshape(-1, 5).T
    t = (high & 127).astype(np.int64) << 16 | middle.astype(np.int64) << 8 | low
    p = high >> 7
    if (overflow := y == 240).any():
        t += overflow.cumsum() << 13
        t, p, y, x = (column[~overflow] for column in (t, p, y, x))
    return Events(t, (p, y, x), 1e-6, origin=0)


def read_aedat(file: File) -> Events:
    """Read the polarity events of a camera, or a cochlea's addresses. The clock is the device's, so has no zero."""
    content = file.read(MOST_BYTES)
    end = 0
    while line := _HEADER_LINE.match(content, end):
        end = line.end()
        if line[0].startswith((*_HEADER_ENDS, b"#!AER-DAT4")):
            break
    header, body = content[:end].decode("latin-1").lower(), memoryview(content)[end:]
    version = match[1] if (match := re.match(r"#!aer-dat(\d\.\d)", header)) else None
    # jAER's headers go on to list the preferences of every chip, so only the line that names this one counts.
    chip = " ".join(re.findall(r"^#\s*(?:aechip|source \d+):(.*)", header, re.MULTILINE))
    sensor = next((shape for pattern, shape in _CHIPS.items() if re.search(pattern, chip)), None)
    if version == "4.0":
        events = _version_4(file)
    elif version == "3.1":
        if re.search(r"^#format: (?!raw)", header, re.MULTILINE):
            raise InputError(f"{file.place}: is compressed AEDAT 3.1; save it in the format RAW")
        events = _version_3(body, sensor, file.place)
    elif version in (None, "1.0", "2.0") and file.suffix != ".aedat4":
        events = _jaer(body, version, chip, sensor, file.place)
    else:
        raise InputError(f"{file.place}: does not begin like AEDAT 1.0, 2.0, 3.1 or 4.0")
    return replace(events, origin=events.t.min().item()) if len(events.t) else events


def _records(body: memoryview, width: int) -> tuple[Array, Array]:
    """Return big-endian addresses of `width` bytes, and their 32-bit times with any wrapping undone."""
    records = np.frombuffer(body, [("address", f">u{width}"), ("t", ">u4")])
    t = records["t"].astype(np.uint32)
    jumps = np.diff(t, prepend=t[:1]).view(np.int32)
    return records["address"].astype(np.int64), t[:1].astype(np.int64) + jumps.cumsum(dtype=np.int64)


def _jaer(body: memoryview, version: str | None, chip: str, sensor: tuple[int, ...] | None, place: str) -> Events:
    widths = [width for width in {"1.0": (2,), "2.0": (4,), None: (2, 4)}[version] if len(body) % (width + 4) == 0]
    if not widths:
        raise InputError(f"{place}: its {len(body):,} bytes are no whole number of AEDAT events; is it cut short?")
    # Read at the wrong width, the times jump about.
    address, t = min((_records(body, width) for width in widths), key=lambda pair: np.abs(np.diff(pair[1])).sum())
    if version is None and (np.diff(t) < 0).sum() > 0.25 * len(t):
        raise InputError(f"{place}: has no AEDAT header, and does not read as addresses with rising times")
    highest = address.max(initial=0)
    if "davis" in chip or "sbret" in chip:
        # Bit 31 marks samples of frames and motion, and bit 10 an external signal.
        kept = address & (1 << 31 | 1 << 10) == 0
        t, address = t[kept], address[kept]
        p, y, x = address >> 11 & 1, address >> 22 & 511, address >> 12 & 1023
    elif sensor or (not chip and 1 << 10 <= highest < 1 << 16):
        # Bit 15 marks an external signal, and ON is a cleared bit 0.
        kept, sensor = address & 1 << 15 == 0, (2, 128, 128)
        t, address = t[kept], address[kept]
        p, y, x = 1 - (address & 1), address >> 8 & 127, address >> 1 & 127
    elif highest < 1 << 16 and not re.search("dvs|retina", chip):
        return Events(t, (address,), 1e-6 if version else None)
    else:
        raise InputError(
            f"{place}: its header names {chip.strip() or 'no chip'}, and only the addresses of the DVS128, DAVIS "
            "cameras and cochleas are known; convert it to AEDAT 4, or to .npz with t, x, y and p"
        )
    if sensor is None or (y >= sensor[1]).any() or (x >= sensor[2]).any():
        raise InputError(f"{place}: its events do not fit a known size of {chip.strip()}; convert it to AEDAT 4")
    # jAER's addresses count from the lower right.
    return Events(t, (p, sensor[1] - 1 - y, sensor[2] - 1 - x), 1e-6, sensor)


def _version_3(body: memoryview, sensor: tuple[int, ...] | None, place: str) -> Events:
    words, times, at = [np.zeros(0, np.uint32)], [np.zeros(0, np.int64)], 0
    while at < len(body):
        start = at + _PACKET.size
        if start > len(body):
            raise InputError(f"{place}: is cut short in the packet {at:,} bytes after the header")
        kind, _, size, _, overflows, capacity, count, _ = _PACKET.unpack_from(body, at)
        if size < 1 or not 0 <= count <= capacity or start + size * capacity > len(body) or (kind == 1 and size != 8):
            raise InputError(f"{place}: the packet {at:,} bytes after the header is damaged or cut short")
        if kind == 1:
            word, t = np.frombuffer(body, "<u4", 2 * count, start).reshape(-1, 2).T
            valid = word & 1 == 1
            words.append(word[valid])
            times.append(t[valid].astype(np.int64) + (overflows << 31))
        at = start + size * capacity
    word = np.concatenate(words)
    return Events(np.concatenate(times), (word >> 1 & 1, word >> 2 & 0x7FFF, word >> 17), 1e-6, sensor)


def _version_4(file: File) -> Events:
    import aedat

    packets, total = [np.zeros(0, [("t", "<u8"), ("x", "<u2"), ("y", "<u2"), ("p", "?")])], 0
    with ExitStack() as stack:
        path = file.on_disk(MOST_BYTES, stack)
        try:
            decoder = aedat.Decoder(path)
            streams = {number: s for number, s in decoder.id_to_stream().items() if s["type"] == "events"}
            for packet in decoder if len(streams) == 1 else ():
                if "events" in packet:
                    packets.append(packet["events"].astype(packets[0].dtype))
                    if (total := total + len(packets[-1])) > MOST_EVENTS:
                        break
        except BaseException as error:
            # The decoder is written in Rust, whose panics are no `Exception`.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            raise InputError(f"{file.place}: the AEDAT 4 file is damaged or cut short ({error})") from None
        finally:
            # Windows cannot remove a temporary file that is still open.
            decoder = None  # type: ignore[assignment]
    if len(streams) != 1:
        raise InputError(f"{file.place}: has {len(streams)} streams of events; save the one that is wanted alone")
    if total > MOST_EVENTS:
        raise InputError(f"{file.place}: holds more than the limit of {MOST_EVENTS:,} events")
    (stream,), events = streams.values(), np.concatenate(packets)
    address = (events["p"].astype(np.uint8), events["y"], events["x"])
    return Events(events["t"], address, 1e-6, (2, stream["height"], stream["width"]))
