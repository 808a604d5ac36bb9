"""`yolov3 bench`: our speed beside that of the installed alternatives, on the same work, in one run."""
