"""Opens a source as what its content shows it to be: a still picture, a recording or a live stream."""

import glob
import os
from contextlib import ExitStack
from typing import TYPE_CHECKING

from yolov3.base.errors import UnreadableSource
from yolov3.media.byte_streams import ByteStream, open_bytes
from yolov3.media.frame import Frame
from yolov3.media.images import EncodedImage, MovingPictures, read_still
from yolov3.media.kinds import HEAD_BYTES, image_format, is_text
from yolov3.media.settings import SourceSettings
from yolov3.media.sources import Source

if TYPE_CHECKING:
    from yolov3.media.camera import Camera
    from yolov3.media.video import Video


def open_source(source: Source, settings: SourceSettings, content: bytes = b"") -> "Frame | Video | Camera":
    """Give the `content` of a file that has been read already. FFmpeg takes a moment to import, and so is left alone
    for images."""
    if image_format(content):
        try:
            return EncodedImage(content)
        except MovingPictures:
            pass
    if source.is_camera:
        from yolov3.media.camera import Camera

        return Camera(source)
    if source.is_file or (source.is_http and source.is_image and not source.camera):
        return _open_by_first_bytes(source, settings)
    from yolov3.media.video import Video

    video = Video(source, settings)
    if source.is_http and video.is_for_stills:
        video.close()
        return _open_by_first_bytes(source, settings)
    return _settled(video)


def _open_by_first_bytes(source: Source, settings: SourceSettings) -> "Frame | Video":
    with ExitStack() as closing:
        stream = _bytes_of(source, settings.timeout)
        closing.callback(stream.close)
        head = stream.peek(HEAD_BYTES)
        if not head:
            raise UnreadableSource("not an image or a video, but empty")
        if image_format(head):
            try:
                return read_still(stream)
            except MovingPictures:
                pass
        elif is_text(head):
            hint = "; as a list of sources it must be UTF-8, and name some that exist" if source.is_file else ""
            raise UnreadableSource(f"not an image or a video, but text{hint}")
        from yolov3.media.video import Video

        if stream.size is None:
            closing.pop_all()
            return _settled(Video(source, settings, stream))
    return _settled(Video(source, settings))


def _bytes_of(source: Source, timeout: float) -> ByteStream:
    """Whatever the search for sources could not resolve is explained here, so that the others go on."""
    try:
        return open_bytes(source.location, timeout)
    except UnreadableSource:
        if source.is_file and os.path.isdir(source.location):
            raise UnreadableSource(_folder_problem(source.location)) from None
        if source.is_file and glob.has_magic(source.location) and not os.path.lexists(source.location):
            raise UnreadableSource("it matches no image or video") from None
        raise


def _folder_problem(folder: str) -> str:
    try:
        os.scandir(folder).close()
    except OSError as error:
        return f"the folder cannot be listed: {error.strerror}"
    return "there are no images or videos in it"


def _settled(video: "Video") -> "Frame | Video":
    with ExitStack() as closing:
        closing.callback(video.close)
        if still := video.only_picture():
            return still
        video.is_live = video.turns_out_live()
        closing.pop_all()
    return video
