"""The same as `yolov3 val`."""

from yolov3.cli import main

if __name__ == "__main__":
    main("val")
