# NMS, after which each kept box moves to the weighted mean of the candidates around it.
suppressor:
  name: vote
  iou: 0.45
  vote: 0.5        # candidates above this IoU with the kept box vote
