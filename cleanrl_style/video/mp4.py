"""Stream pictures into an H.264 file that a browser plays."""

import itertools
import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe
from numpy.typing import NDArray

FRAMES_PER_SECOND = 30
# Browsers need 4:2:0 colour, which needs even sides, and start sooner with the index in front.
ENCODING = (
    "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -pix_fmt yuv420p -preset veryfast "
    "-threads 1 -movflags +faststart -f mp4"
)


def write_mp4(path: Path, pictures: Iterator[NDArray[np.uint8]]) -> None:
    """The file appears whole or not at all."""
    first = next(pictures)
    height, width, _ = first.shape
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {FRAMES_PER_SECOND} -i -"
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.absolute().with_name(f"{path.name}.{os.getpid()}.partial")
    # Not imageio's own writer, which ignores ffmpeg's exit status.
    ffmpeg = subprocess.Popen(
        [get_ffmpeg_exe(), *f"-y -v error {source} {ENCODING}".split(), partial],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is the run's to answer
    )
    assert ffmpeg.stdin
    try:
        try:
            with suppress(BrokenPipeError):  # ffmpeg's own message says more
                for picture in itertools.chain([first], pictures):
                    ffmpeg.stdin.write(picture.tobytes())
        finally:
            complaint = ffmpeg.communicate()[1].decode(errors="replace").strip()
        if ffmpeg.returncode:
            raise OSError(f"ffmpeg ended with status {ffmpeg.returncode}: {complaint}")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
