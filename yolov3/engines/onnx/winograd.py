"""Deep 3x3 convolutions by Winograd's minimal filtering, which ONNX Runtime's CPU kernels lack.

A tile of m x m outputs takes (m + 2)^2 products for each pair of channels instead of 9 m^2, and they are plain
matrix products. Outputs differ from the direct form's by about 1e-5.
"""

from math import ceil

import numpy as np

from yolov3.engines.onnx.builder import Symbol
from yolov3.engines.onnx.convert import Conversion
from yolov3.model.graph import Conv

POINTS = (0, 1, -1, 2, -0.5)
"""Where the polynomials are evaluated, besides infinity. Small, balanced values keep the rounding error low."""
FEWEST_PAIRS = 128 * 256
"""With fewer pairs of input and output channels, moving the tiles costs more than is saved."""
SMALL_MODEL = 20_000_000


def transforms(tile: int) -> tuple[np.ndarray, ...]:
    """The matrices for a flattened input patch, a flattened filter and the products (Toom-Cook, transposed)."""

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[: tile + 1], terms, increasing=True), np.eye(terms)[-1]])

    along_one_axis = (np.linalg.inv(evaluate(tile + 2)).T, evaluate(3), evaluate(tile).T)
    return tuple(np.kron(matrix, matrix).astype(np.float32) for matrix in along_one_axis)


class WinogradConversion(Conversion):
    def _tile(self, index: int, layer: Conv) -> int | None:
        channels, height, width = self.graph.shapes[layer.inputs[0]]
        is_plain = (layer.size, layer.stride, layer.padding, layer.groups) == (3, 1, 1, 1)
        if not is_plain or channels * layer.filters < FEWEST_PAIRS:
            return None
        # Larger tiles mean larger weights, which few tiles do not repay, and which a large model is slow to load.
        fewest = 25 if sum(kernel.weight.size for kernel in self.kernels.values()) < SMALL_MODEL else 49
        return next((tile for tile in (4, 3, 2) if ceil(height / tile) * ceil(width / tile) >= fewest), None)

    def convolve(self, index: int, layer: Conv, x: Symbol) -> Symbol:
        if not (tile := self._tile(index, layer)):
            return super().convolve(index, layer, x)
        channels, height, width = self.graph.shapes[layer.inputs[0]]
        span, down, across = tile + 2, ceil(height / tile), ceil(width / tile)
        from_input, from_filter, to_output = transforms(tile)
        weight, bias = self.kernels[index]
        weights = (from_filter @ weight.transpose(2, 3, 1, 0).reshape(9, -1)).reshape(-1, channels, layer.filters)

        # For each place in a patch and each tile, the pixel to read. One row of zeros stands for all padding.
        i, j, row, column = np.ogrid[:span, :span, :down, :across]
        ys, xs = row * tile + i - 1, column * tile + j - 1
        sources = np.where((ys >= 0) & (ys < height) & (xs >= 0) & (xs < width), ys * width + xs, height * width)
        pixels = x.transpose(0, 2, 3, 1).reshape(0, -1, channels).op("Pad", [0, 0, 0, 0, 1, 0])
        patches = pixels.op("Gather", sources.ravel(), axis=1).reshape(0, span * span, -1)

        spectra = self.builder.op("MatMul", from_input, patches).reshape(0, 0, -1, channels)
        # One product for each place, since ONNX Runtime packs only 2-D weights ahead of time.
        products = [spectra.part(1, place, place + 1).op("MatMul", weights[place]) for place in range(span * span)]
        tiles = self.builder.op("MatMul", to_output, self.builder.concat(products, axis=1).reshape(0, 0, -1))

        ys, xs = np.ogrid[:height, :width]
        targets = (((ys % tile) * tile + xs % tile) * down + ys // tile) * across + xs // tile
        return (tiles.reshape(0, -1, layer.filters).op("Gather", targets, axis=1) + bias).transpose(0, 3, 1, 2)
