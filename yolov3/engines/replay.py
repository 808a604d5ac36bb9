"""A function of a fixed input tensor, captured as a CUDA graph."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


class Replay(Generic[T]):
    """Fill `images`, then call. The outputs are overwritten by the next replay of any graph in the same `pool`."""

    def __init__(self, function: Callable[[Tensor], T], images: Tensor, capture: bool, pool: Any = None) -> None:
        self.images, self._function = images, function
        self._graph = None
        if capture and images.is_cuda:
            # Compilation and cuDNN's search must happen before the capture, on the stream that it uses.
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                function(images)
            stream.synchronize()
            graph = torch.cuda.CUDAGraph()
            # Other threads go on uploading frames meanwhile, which the default mode forbids.
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                self._outputs = function(images)
            self._graph = graph

    def __call__(self) -> T:
        if self._graph is None:
            return self._function(self.images)
        self._graph.replay()
        return self._outputs
