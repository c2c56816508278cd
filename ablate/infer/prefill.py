"""Run tokens through the model on top of cached contexts, packed and a chunk at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import NamedTuple

import torch
from torch import Tensor

from ablate.infer.quantise import Codec
from ablate.model.attention.contract import Kernel, Spans
from ablate.model.decoder import Block, Decoder
from ablate.model.projections import Memory

# A pass copies one layer's keys for each of its rows, even where the rows share them.
_CACHED_KEYS_IN_A_PASS = 131_072


@dataclass(frozen=True)
class Context:
    """The cache of one sequence. It never changes, so branches share it without copying."""

    length: int
    layers: tuple[tuple[Memory, ...], ...]
    """For each layer, consecutive segments. A windowed layer keeps only what is still visible."""

    @classmethod
    def empty(cls, model: Decoder) -> "Context":
        return cls(0, ((),) * model.config.layers)


class Extension(NamedTuple):
    context: Context
    tokens: Sequence[int]
    outputs: int
    """How many of the last tokens need their final state."""


def joined(segments: Sequence[Memory]) -> Memory:
    return segments[0] if len(segments) == 1 else tuple(map(torch.cat, zip(*segments, strict=True)))


def token_count(segments: Sequence[Memory]) -> int:
    return sum(len(segment[0]) for segment in segments)


@dataclass(frozen=True)
class Prefiller:
    model: Decoder
    attend: Kernel
    chunk_tokens: int
    codec: Codec
    unsplit_tokens: int = 0
    """An extension of up to this many tokens stays in one pass, even if it exceeds a chunk."""

    @property
    def device(self) -> torch.device:
        return self.model.output_weight.device

    def extend(self, extensions: Sequence[Extension]) -> tuple[list[Context], Tensor]:
        """The longer contexts, and the requested final states end to end."""
        contexts = [extension.context for extension in extensions]
        states = [self.model.output_weight[:0]]
        for chunk in self._chunks(extensions):
            pieces = []
            for index, (start, stop) in chunk.items():
                _, tokens, outputs = extensions[index]
                wanted = max(0, stop - max(start, len(tokens) - outputs))
                pieces.append(Extension(contexts[index], tokens[start:stop], wanted))
            extended, hidden = self._forward(pieces)
            states.append(hidden)
            for index, context in zip(chunk, extended, strict=True):
                contexts[index] = context
        return contexts, torch.cat(states)

    def _chunks(self, extensions: Sequence[Extension]) -> list[dict[int, tuple[int, int]]]:
        """For each pass, the token range that it takes from each extension."""
        chunks: list[dict[int, tuple[int, int]]] = []
        room = keys = 0
        for index, (context, tokens, _) in enumerate(extensions):
            start = 0
            while start < len(tokens):
                least = min(len(tokens) - start, max(self.unsplit_tokens, 1))
                keys += context.length + start
                if room < least or keys > _CACHED_KEYS_IN_A_PASS:
                    chunks.append({})
                    room, keys = max(self.chunk_tokens, least), context.length + start
                stop = min(start + room, len(tokens))
                chunks[-1][index] = start, stop
                room, start = room - (stop - start), stop
        return chunks

    def _forward(self, pieces: list[Extension]) -> tuple[list[Context], Tensor]:
        model, sizes = self.model, tuple(len(piece.tokens) for piece in pieces)
        tokens = torch.cat([torch.tensor(piece.tokens, dtype=torch.long) for piece in pieces])
        positions = torch.cat([torch.arange(len(p.tokens)) + p.context.length for p in pieces])
        rotations = model.rotations(positions.to(self.device))
        x = model.embedding(tokens.to(self.device))
        kept = []
        for layer, (block, spec) in enumerate(model.layers()):
            query, memory = block.queries_and_memory(x, rotations[layer])
            stored = self.codec.encode(memory)
            fresh = zip(*(tensor.split(sizes) for tensor in stored), strict=True)
            visible = [
                (*p.context.layers[layer], new) for p, new in zip(pieces, fresh, strict=True)
            ]
            kept.append([_still_visible(segments, spec.window) for segments in visible])
            queries = sizes
            if layer == model.config.layers - 1:
                # No later layer reads this one, so only the requested rows need to go on.
                rows = self._output_rows(pieces)
                x, query = x[rows], query[rows]
                visible = [seen for seen, p in zip(visible, pieces, strict=True) if p.outputs]
                queries = tuple(piece.outputs for piece in pieces if piece.outputs)
            if queries:
                spans = Spans(queries, tuple(map(token_count, visible)), self.device)
                memory = self.codec.decode(joined(list(chain(*visible))), x.dtype)
                key, value = block.attention.keys_and_values(memory)
                x = self._after_attention(
                    block, x, self.attend(query, key, value, spans, spec.window)
                )
        contexts = [
            Context(piece.context.length + len(piece.tokens), layers)
            for piece, layers in zip(pieces, zip(*kept, strict=True), strict=True)
        ]
        return contexts, model.final_norm(x)

    def _after_attention(self, block: Block, x: Tensor, attended: Tensor) -> Tensor:
        """A chunk at a time, since the MLP is the widest part of a pass."""
        if len(x) <= self.chunk_tokens:
            return block.after_attention(x, attended)
        parts = math.ceil(len(x) / self.chunk_tokens)
        return torch.cat(list(map(block.after_attention, x.chunk(parts), attended.chunk(parts))))

    def _output_rows(self, pieces: list[Extension]) -> Tensor:
        ends = accumulate(len(piece.tokens) for piece in pieces)
        rows = [torch.arange(end - p.outputs, end) for p, end in zip(pieces, ends, strict=True)]
        return torch.cat(rows).to(self.device)


def _still_visible(segments: tuple[Memory, ...], window: int | None) -> tuple[Memory, ...]:
    """The next query sees window - 1 earlier tokens. Copying frees the rest."""
    hidden = 0 if window is None else token_count(segments) - (window - 1)
    if hidden <= 0:
        return segments
    return (tuple(tensor[hidden:].clone() for tensor in joined(segments)),)
