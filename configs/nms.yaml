# Classic NMS: a box that overlaps a better one of its class is removed.
suppressor:
  name: nms
  iou: 0.45        # remove above this IoU; raise it for crowds
