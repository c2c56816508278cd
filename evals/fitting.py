"""Fit a source's records to a length: generated ones are drawn to size, and stored ones are cut."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count, islice

from evals.prompts import Prompt, Prompter
from evals.sources import source_of
from evals.sources.base import Generated, Request
from evals.task import Record

NEAR_TOKENS = 512
"""No generated evidence lies in this many last tokens, so a model must look further back."""
_NEAR_MARGIN = 1.25  # Units of filler vary in length.
_SIZING_ROUNDS = 12
_SIZING_MARGIN = 0.005


def prompts_of(
    prompter: Prompter, request: Request, must_fill: bool = False
) -> Iterator[tuple[Prompt, Record]]:
    """Each prompt, with its record as it was before any cut."""
    source = source_of(prompter.task)
    if isinstance(source, Generated):
        prompts = islice(_filled(prompter, source, request), prompter.task.samples)
        return ((prompt, prompt.record) for prompt in prompts)

    def fills(row: Record) -> bool:
        """Also once it is cut, which may take a long passage whole."""
        is_long = prompter.fills_half(prompter.text(row))
        return is_long and 2 * len(prompter.fitted(row).tokens) >= prompter.length

    request = replace(request, is_wanted=fills) if must_fill else request
    return ((prompter.fitted(record), record) for record in source.records(request))


def _filled(prompter: Prompter, source: Generated, request: Request) -> Iterator[Prompt]:
    """Contexts drawn at the largest size that fits, so that nothing is ever cut."""

    def draw(index: int, size: int, questions: int | None = None) -> tuple[list[Prompt], int]:
        prompts = prompter.prompts(source.draw(request, index, size)[:questions])
        return prompts, max(map(prompter.excess, prompts))

    size, tokens_per_unit = _largest_size(lambda n: draw(0, n, 1)[1], source.smallest, prompter)
    request = replace(request, tail=math.ceil(_NEAR_MARGIN * NEAR_TOKENS / tokens_per_unit))
    for index in count():
        trial = size
        while (drawn := draw(index, trial))[1] > 0:
            if trial == source.smallest:
                raise prompter.too_short()
            trial = max(source.smallest, trial - 1 - int(drawn[1] / tokens_per_unit))
        yield from drawn[0]


def _largest_size(
    excess_at: Callable[[int], int], smallest: int, prompter: Prompter
) -> tuple[int, float]:
    """Tokens grow almost linearly with size, so a few secant steps find it."""
    base = excess_at(smallest)
    if base > 0:
        raise prompter.too_short()
    # The margin spares most later contexts a second draw.
    room = -base - int(_SIZING_MARGIN * prompter.length)
    size, tokens_per_unit = smallest + 16, 1.0
    for _ in range(_SIZING_ROUNDS):
        tokens_per_unit = max((excess_at(size) - base) / (size - smallest), 0.1)
        previous, size = size, smallest + max(0, int(room / tokens_per_unit))
        if size == smallest or abs(size - previous) <= _SIZING_MARGIN * size:
            break
    return size, tokens_per_unit
