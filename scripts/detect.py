"""The same as `yolov3 detect`."""

from yolov3.cli import main

if __name__ == "__main__":
    main("detect")
