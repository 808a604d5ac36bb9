# Soft-NMS: an overlapping box keeps (1 - IoU) of its score, and is reported if that is still above conf.
suppressor:
  name: soft_linear
  iou: 0.35        # boxes that overlap less are left alone
