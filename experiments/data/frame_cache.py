"""Decoded frames on disk, without loss, for datasets that are slow to read in a shuffled order.

An episode's file starts with a record for each image. The images follow, compressed, each
as its difference from the one in the middle of its group. So any of them takes two reads.
"""

import os
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import batched
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from filelock import FileLock
from xxhash import xxh3_64_intdigest

from envs.readers.lerobot_reader import LeRobotDemonstrations
from experiments.config.sections import TrainConfig
from experiments.data.caches.entries import size_of
from experiments.data.caches.holds import Hold
from experiments.data.caches.room import Room, trim
from experiments.data.index import Index
from experiments.runtime.digests import versions
from experiments.runtime.prefetch import load_ahead
from octap.console import progress, say
from octap.errors import OctapError, naming, require
from octap.formats import digest, staged

GROUP = 16  # frames
SLOW = 4  # the least detour that is worth the disk
FILLING = 3  # what a frame costs to cache, as a multiple of decoding it
DISK_SHARE = 0.5  # of what is free
RECORD = np.dtype([("start", "i8"), ("size", "i8"), ("shape", "i4", 3), ("check", "u8")])
ZSTD = pa.Codec("zstd")


class FrameCache:
    """Every `stride`-th frame of some of a folder's episodes. Others are read where they lie."""

    def __init__(self, index: Index, reader: LeRobotDemonstrations, stride: int) -> None:
        self.reader, self.lengths, self.stride = reader, index.lengths, stride
        sample = [xxh3_64_intdigest(image.tobytes()) for image in reader.images(0, 0).values()]
        key = [index.folder.name, stride, sample, versions("av", "pillow")]
        self.folder = index.cache / "frames" / digest(key)
        self.hold = Hold(self.folder)

    def path(self, episode: int) -> Path:
        return self.folder / f"{episode}.bin"

    def images(self, episode: int, frame: int) -> dict[str, np.ndarray]:
        try:
            file = self.path(episode).open("rb", buffering=0)
        except FileNotFoundError:
            return self.reader.images(episode, frame)
        place, cameras, images = frame // self.stride, self.reader.cameras, {}
        first = place // GROUP * GROUP
        middle = first + min(GROUP, len(self._frames(episode)) - first) // 2
        with (
            file,
            naming(f"the cache entry {file.name} is damaged; delete it", (OSError, ValueError)),
        ):
            for number, camera in enumerate(cameras):
                planes = _read(file, middle * len(cameras) + number)
                if place != middle:
                    planes = planes + _read(file, place * len(cameras) + number)
                images[camera] = _to_rgb(planes)
        return images

    def write(self, episode: int) -> int:
        """Returns the file's size."""
        frames, records = self._frames(episode), list[tuple[object, ...]]()
        with staged(self.path(episode)) as draft, draft.open("wb") as file:
            file.seek(len(frames) * len(self.reader.cameras) * RECORD.itemsize)
            for group in batched(frames, GROUP):
                rows = [
                    list(map(_to_planes, self.reader.images(episode, f).values())) for f in group
                ]
                middle = rows[len(rows) // 2]
                for row in rows:
                    for planes, base in zip(row, middle, strict=True):
                        if planes.shape != base.shape:
                            raise OctapError(f"{self.reader.where(episode)}: a camera changes size")
                        packed = ZSTD.compress((planes if row is middle else planes - base).data)
                        place = file.tell(), file.write(packed), planes.shape
                        records.append((*place, xxh3_64_intdigest(packed, len(records))))
            size = file.tell()
            file.seek(0)
            file.write(np.array(records, RECORD).tobytes())
        return size

    def _frames(self, episode: int) -> range:
        return range(0, self.lengths[episode], self.stride)


def cached_frames(
    parts: Sequence[tuple[Index, np.ndarray]], stride: int, train: TrainConfig
) -> dict[Path, FrameCache]:
    """By their indexes' folders. Each is filled with the given episodes if the run repays that."""
    frames = sum(index.lengths[episodes].sum() for index, episodes in parts)
    caches, wanted = {}, []
    for index, episodes in parts:
        reader = index.demonstrations
        if isinstance(reader, LeRobotDemonstrations) and (detour := reader.detour()) >= SLOW:
            caches[index.folder] = cache = FrameCache(index, reader, stride)
            if train.updates * train.batch_size * detour > frames * FILLING:
                wanted += [(cache, episode) for episode in episodes.tolist()]
    root, max_gb = parts[0][0].cache, parts[0][0].max_gb
    if wanted:
        with (
            FileLock(root / "frames" / ".lock"),  # other ranks and runs wait, then read
            Room(root, max_gb, [cache.folder for cache in caches.values()], DISK_SHARE) as room,
        ):
            _fill(wanted, room, train.workers)
    trim(root, max_gb)  # only now does the run hold all that it will read
    return caches


def _fill(wanted: list[tuple[FrameCache, int]], room: Room, workers: int) -> None:
    paths = [cache.path(episode) for cache, episode in wanted]
    sizes = {number: path.stat().st_size for number, path in enumerate(paths) if path.exists()}
    missing = [number for number in range(len(wanted)) if number not in sizes]
    used, done, granted = sum(sizes.values()), len(sizes), 0
    others = size_of(room.entries) - used  # episodes that other runs wanted
    reason = f"there is no more room in {room.root}, with cache.max_gb={room.max_gb:g}"
    if missing and room.max_gb:
        with (
            closing(load_ahead(partial(_write, wanted), missing, workers)) as written,
            progress("Decoding", len(wanted), done) as bar,
        ):
            for size in written:
                if isinstance(size, OSError):
                    reason = f"cannot write to {room.root}: {size.strerror}"
                    break
                if used + size > granted:  # the episodes so far tell what all will take
                    whole = (used + size) * len(wanted) // (done + 1)
                    granted = room.ask(others + whole, least=others + used + size) - others
                if used + size > granted:
                    break
                used, done = used + size, done + 1
                bar.advance()
        for number in missing[done - len(sizes) :]:  # written ahead, beyond the room
            paths[number].unlink(missing_ok=True)
    if done < len(wanted):
        need = f" All would take about {used / done * len(wanted) / 1e9:.3g} GB." if done else ""
        say(f"Caching the frames of {done} of {len(wanted)} episodes: {reason}.{need}")


def _write(wanted: list[tuple[FrameCache, int]], number: int) -> int | OSError:
    cache, episode = wanted[number]
    try:
        return cache.write(episode)
    except OSError as error:  # a run can do without the cache
        return error


def _read(file: BinaryIO, number: int) -> np.ndarray:
    file.seek(number * RECORD.itemsize)
    record = file.read(RECORD.itemsize)
    require(len(record) == RECORD.itemsize, "it is cut short")
    start, size, shape, check = np.frombuffer(record, RECORD)[0].item()
    require(0 < size <= file.seek(0, os.SEEK_END) - start, "it is cut short")
    file.seek(start)
    packed = file.read(size)
    require(xxh3_64_intdigest(packed, number) == check, "an image has changed")
    return np.frombuffer(ZSTD.decompress(packed, int(shape.prod())), np.uint8).reshape(shape)


def _to_planes(image: np.ndarray) -> np.ndarray:
    """Red and blue less green, which compress far better. Bytes wrap round, so nothing is lost."""
    r, g, b = np.ascontiguousarray(np.moveaxis(image, -1, 0))
    return np.stack([r - g, g, b - g])


def _to_rgb(planes: np.ndarray) -> np.ndarray:
    r, g, b = planes
    return np.stack([r + g, g, b + g], axis=-1)
