"""A script, run in a process of its own, since OpenCV 4 cannot be imported beside 5, which has no Darknet reader.

    python opencv4.py FOLDER CFG WEIGHTS IMAGES.npy RESULT.npz SECONDS

FOLDER holds OpenCV 4 (pip install --target FOLDER --no-deps 'opencv-python-headless<5').
"""

import sys
import time
from pathlib import Path

if __name__ == "__main__":
    folder, cfg, weights, images_file, result, seconds = sys.argv[1:]
    sys.path[0] = folder
    import cv2
    import numpy as np

    # Without `thresh`, OpenCV zeroes every score below 0.2.
    text = Path(cfg).read_bytes().replace(b"[yolo]", b"[yolo]\nthresh=0.0001")
    net = cv2.dnn.readNetFromDarknet(np.frombuffer(text, np.uint8), np.fromfile(weights, np.uint8))  # type: ignore[attr-defined, unused-ignore]
    images = np.load(images_file)
    times: list[float] = []
    while len(times) < (4 if float(seconds) else 1) or sum(times[1:]) < float(seconds):
        start = time.perf_counter()
        net.setInput(images)
        heads = net.forward(net.getUnconnectedOutLayersNames())
        times.append(time.perf_counter() - start)
    rows = np.concatenate([head.reshape(len(images), -1, head.shape[-1]) for head in heads], axis=1)
    centres, sizes = (rows[..., first : first + 2] * images.shape[:1:-1] for first in (0, 2))
    rows[..., :4] = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)
    np.savez(result, rows=rows, seconds=np.median(times[1:] or times), version=cv2.__version__)
