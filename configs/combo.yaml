# DIoU, a Gaussian decay and an adaptive threshold together.
suppressor:
  name: combo
  iou: 0.45        # the threshold for large boxes
  iou_small: 0.30  # and for the smallest
  sigma: 0.45      # smaller decays harder
  beta: 1          # below 1, distance counts for more
