# DIoU-NMS: boxes whose centres lie apart count as overlapping less, so neighbours survive more often.
suppressor:
  name: diou
  iou: 0.45
  beta: 1          # below 1, distance counts for more
