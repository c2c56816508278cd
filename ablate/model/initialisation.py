"""Paired initial values: an entry depends only on the seed, its tensor's name and its index.

So a narrower tensor is a leading slice of a wider one, and any process can draw its own rows.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from ablate.model.config import ModelConfig
from ablate.model.decoder import Decoder

Weights = Callable[[str, Sequence[int], range], Tensor]
"""Gives some rows of the weight with this name and shape, so that no process needs all of them."""

_TILE = 256
_TRUNCATION = 3.0


def initial_tensor(
    stream: str, name: str, shape: Sequence[int], std: float, rows: range | None = None
) -> Tensor:
    """Ones for a norm's gain; for a matrix, a normal cut at three deviations."""
    rows = range(shape[0]) if rows is None else rows
    if len(shape) == 1:
        return torch.ones(len(rows))
    entropy = int.from_bytes(hashlib.sha256(f"{stream}/{name}".encode()).digest())
    tile_rows = range(rows.start // _TILE, math.ceil(rows.stop / _TILE))
    tile_columns = range(math.ceil(shape[1] / _TILE))
    tiles = np.empty((len(tile_rows), _TILE, len(tile_columns), _TILE), dtype=np.float32)
    for row, column in product(tile_rows, tile_columns):
        generator = np.random.Generator(np.random.PCG64([entropy, row, column]))
        tiles[row - tile_rows.start, :, column] = generator.random((_TILE, _TILE), dtype=np.float32)
    uniform = torch.from_numpy(tiles).flatten(2).flatten(0, 1)
    # The inverse CDF uses one draw an entry; rejection sampling would shift later entries.
    normal = uniform.mul_(2).sub_(1).mul_(math.erf(_TRUNCATION / math.sqrt(2))).erfinv_()
    first = rows.start % _TILE
    return normal[first : first + len(rows), : shape[1]] * (std * math.sqrt(2))


def weight_shapes(config: ModelConfig) -> dict[str, torch.Size]:
    with torch.device("meta"):
        return {name: weight.shape for name, weight in Decoder(config).state_dict().items()}


def initial_weights(stream: str, std: float = 0.02) -> Weights:
    return lambda name, shape, rows: initial_tensor(stream, name, shape, std, rows)


def build_model(config: ModelConfig, weights: Weights) -> Decoder:
    with torch.device("meta"):
        model = Decoder(config)
    shapes = {name: weight.shape for name, weight in model.state_dict().items()}
    tensors = {name: weights(name, shape, range(shape[0])) for name, shape in shapes.items()}
    model.load_state_dict(tensors, assign=True)
    return model
