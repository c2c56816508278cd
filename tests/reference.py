"""Slow, obvious implementations for the tests to compare against."""

from functools import cache

import torch

from ablate.data.building.whole import write_store
from ablate.data.config import Source
from ablate.data.corpus.readers import Document
from ablate.data.store import TokenStore
from ablate.data.tokenizer import Tokenizer
from ablate.model.attention.contract import Spans
from ablate.model.initialisation import build_model, initial_weights


def naive_attention(query, key, value, spans, window):
    group = query.shape[1] // key.shape[1]
    key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    visible = torch.zeros(len(query), len(key), dtype=torch.bool, device=query.device)
    row = first_key = 0
    for queries, keys in zip(spans.query_lengths, spans.key_lengths, strict=True):
        for position in range(keys - queries, keys):
            oldest = max(0, position - window + 1) if window else 0
            visible[row, first_key + oldest : first_key + position + 1] = True
            row += 1
        first_key += keys
    scores = torch.einsum("qhd,khd->hqk", query, key) / query.shape[-1] ** 0.5
    weights = scores.masked_fill(~visible, -torch.inf).softmax(-1)
    return torch.einsum("hqk,khd->qhd", weights, value)


def logits(model, tokens, lengths=None, kernel=naive_attention):
    tokens = torch.as_tensor(tokens)
    lengths = lengths or (len(tokens),)
    spans = Spans.of(tuple(lengths), tokens.device)
    positions = torch.cat([torch.arange(length) for length in lengths]).to(tokens.device)
    return model(tokens, positions, lambda q, k, v, window: kernel(q, k, v, spans, window))


def initial_model(config, stream, std=0.02):
    return build_model(config, initial_weights(stream, std))


def lively_model(config, seed=0):
    """Large weights and uneven gains, so that attention is sharp and every mistake shows."""
    model = initial_model(config, str(seed), std=0.15)
    generator = torch.Generator().manual_seed(seed)
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data.uniform_(0.5, 1.5, generator=generator)
    return model


def random_tokens(count, vocab_size=576, seed=0):
    return torch.randint(vocab_size, (count,), generator=torch.Generator().manual_seed(seed))


def store_of(folder, texts, spans=None, **source_options):
    """A token store in which each byte is a token."""
    source = Source(files=("unused",), **{"validation_share": 0, **source_options})
    documents = map(Document, texts, spans or [None] * len(texts))
    write_store(folder, documents, byte_tokenizer().encoder, source)
    return TokenStore(folder)


@cache
def byte_tokenizer():
    return Tokenizer.of_bytes()
