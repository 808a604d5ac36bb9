"""The triton engine: fused convolutions on channels-last tensors."""
