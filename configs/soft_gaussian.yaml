# Soft-NMS: an overlapping box keeps exp(-IoU^2 / sigma^2) of its score.
# The paper's, OpenCV's and mmcv's default is sigma: 0.7071 with iou: 0.
suppressor:
  name: soft_gaussian
  iou: 0.35        # boxes that overlap less are left alone
  sigma: 0.5       # smaller decays harder
