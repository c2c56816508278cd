"""Triton kernels that attend over scattered pieces of a cache, and merge what each piece gave."""

# Triton reads annotations as its own, and takes capitals for what is fixed at compile time.
# ruff: noqa: N803
# mypy: ignore-errors

import triton
import triton.language as tl


@triton.jit
def _load_vectors(
    address,
    grid_address,
    vectors,
    is_present,
    like,
    DIM: tl.constexpr,
    BITS: tl.constexpr,
    GROUP: tl.constexpr,
    ALIGNMENT: tl.constexpr,
):
    """A block of stored vectors, as wide as `like` and in its type. See `Codec` for the codes."""
    width: tl.constexpr = like.shape[1]
    count: tl.constexpr = vectors.shape[0]
    if BITS == 0:
        first = tl.multiple_of(address.to(tl.pointer_type(like.dtype)), ALIGNMENT)
        block = _load_rows(first, vectors, is_present, DIM, width)
    else:
        first = tl.multiple_of(address.to(tl.pointer_type(tl.uint8)), ALIGNMENT)
        codes = _load_rows(first, vectors, is_present, DIM * BITS // 8, width * BITS // 8)
        if BITS == 4:
            codes = tl.interleave(codes & 15, codes >> 4)
        groups: tl.constexpr = 1 if GROUP == DIM else width // GROUP
        grids = tl.multiple_of(grid_address.to(tl.pointer_type(tl.float16)), 4)
        grids = _load_rows(grids, vectors, is_present, 2 * DIM // GROUP, 2 * groups)
        low, step = tl.split(grids.to(tl.float32).reshape(count, groups, 1, 2))
        block = low + step * codes.to(tl.float32).reshape(count, groups, width // groups)
        block = block.reshape(count, width).to(like.dtype)
    return block


@triton.jit
def _load_rows(first, rows, is_present, SIZE: tl.constexpr, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)[None, :]
    return tl.load(
        first + rows[:, None] * SIZE + columns, is_present[:, None] & (columns < SIZE), 0
    )


@triton.jit(do_not_specialize=["slots", "window"])
def attend_to_pieces(
    pieces,
    queries,
    lengths,
    steps_done,
    outputs,
    log_sums,
    slots,
    window,
    scale,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    KEYS_ARE_VALUES: tl.constexpr,
    BITS: tl.constexpr,
    GROUP: tl.constexpr,
    ALIGNMENT: tl.constexpr,
    QUERY_BLOCK: tl.constexpr,
    KEY_BLOCK: tl.constexpr,
):
    """One program reads one KV head of one `Piece`, once for all the rows that share it."""
    kv_head, piece = tl.program_id(0) % KV_HEADS, pieces + tl.program_id(0) // KV_HEADS * 9
    keys, key_grids = tl.load(piece), tl.load(piece + 1)
    values, value_grids = tl.load(piece + 2), tl.load(piece + 3)
    first_position, tokens = tl.load(piece + 4).to(tl.int32), tl.load(piece + 5).to(tl.int32)
    first_reader, end_of_readers, slot = tl.load(piece + 6), tl.load(piece + 7), tl.load(piece + 8)

    sharing: tl.constexpr = HEADS // KV_HEADS
    readers = first_reader + tl.arange(0, QUERY_BLOCK)
    is_reader, rows = readers < end_of_readers, readers // sharing
    heads = rows * HEADS + kv_head * sharing + readers % sharing
    query = _load_rows(queries, heads, is_reader, DIM, WIDTH)
    # The newest token that each query sees, counted from the piece's first.
    newest = tl.load(lengths + rows, is_reader, 0) + tl.load(steps_done) - first_position
    newest = tl.where(is_reader, newest, -1).to(tl.int32)
    tokens = tl.minimum(tokens, tl.max(newest) + 1)
    oldest = tl.maximum(tl.min(tl.where(is_reader, newest, tokens + window)) - window + 1, 0)

    top = tl.full([QUERY_BLOCK], -1e30, tl.float32)  # Finite, since a query may see nothing here.
    total = tl.zeros([QUERY_BLOCK], tl.float32)
    mixed = tl.zeros([QUERY_BLOCK, WIDTH], tl.float32)
    for start in range(oldest, tokens, KEY_BLOCK):
        token = start + tl.arange(0, KEY_BLOCK)
        vectors, is_present = token * KV_HEADS + kv_head, token < tokens
        key = _load_vectors(
            keys, key_grids, vectors, is_present, query, DIM, BITS, GROUP, ALIGNMENT
        )
        if KEYS_ARE_VALUES:
            value = key
        else:
            value = _load_vectors(
                values, value_grids, vectors, is_present, query, DIM, BITS, GROUP, ALIGNMENT
            )
        distance = newest[:, None] - token[None, :]
        is_seen = is_present[None, :] & (distance >= 0) & (distance < window)
        scores = tl.where(is_seen, tl.dot(query, key.T) * scale, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * decay + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(value.dtype), value, mixed * decay[:, None])
        top = new_top

    total, places = tl.maximum(total, 1e-30), heads * slots + slot
    tl.store(log_sums + places, top + tl.log(total), is_reader)
    channels = tl.arange(0, WIDTH)[None, :]
    is_output = is_reader[:, None] & (channels < DIM)
    tl.store(outputs + places[:, None] * DIM + channels, mixed / total[:, None], is_output)


@triton.jit(do_not_specialize=["slots"])
def merge_pieces(
    outputs,
    log_sums,
    slots_used,
    merged,
    slots,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    SLOT_BLOCK: tl.constexpr,
):
    """One program weighs the pieces of one head of one row by their share of the softmax."""
    head = tl.program_id(0)
    used = tl.load(slots_used + head // HEADS)
    top, total, mixed = -1e30, 0.0, tl.zeros([WIDTH], tl.float32)
    for start in range(0, used, SLOT_BLOCK):
        slot = start + tl.arange(0, SLOT_BLOCK)
        places, is_used = head * slots + slot, slot < used
        log_sum = tl.load(log_sums + places, is_used, -float("inf"))
        new_top = tl.maximum(top, tl.max(log_sum))
        weights, decay = tl.exp(log_sum - new_top), tl.exp(top - new_top)
        total = total * decay + tl.sum(weights)
        output = _load_rows(outputs, places, is_used, DIM, WIDTH)
        mixed = mixed * decay + tl.sum(weights[:, None] * output, 0)
        top = new_top
    channels = tl.arange(0, WIDTH)
    tl.store(merged + head * DIM + channels, mixed / total, channels < DIM)
