# NMS whose threshold depends on the size of the kept box.
suppressor:
  name: adaptive
  iou: 0.45        # for large boxes
  iou_small: 0.35  # for the smallest; it may also be above iou
  size_scale: 100  # in network pixels; a box with this side is about halfway
