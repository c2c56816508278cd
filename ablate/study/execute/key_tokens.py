"""LongPPL's key tokens: found once by the evaluator, and kept for every model of a study."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

from ablate.data.tokenizer import Tokenizer
from ablate.study.execute.engines import outside_engine
from ablate.study.inputs.outside import open_outside
from ablate.study.plan.stages.items import Items
from ablate.study.settings.config import Start
from ablate.study.store.keys import key_of
from ablate.study.store.root import RunRoot
from ablate.train.config import Runtime
from ablate_base.errors import DamagedError
from ablate_base.files import read_record, write_record
from evals.key_tokens import key_spans


def key_span_finder(
    stage: Items, root: RunRoot, runtime: Runtime
) -> Callable[[str], list[list[int]]]:
    rule = stage.questions.key_tokens
    assert rule is not None
    outside = stage.questions.evaluator or open_outside(Start(rule.evaluator), download=True)
    tokenizer = Tokenizer.load(**outside.tokenizer)
    engine = cache(lambda: outside_engine(outside, outside.architecture, "bf16", runtime))

    def find(text: str) -> list[list[int]]:
        key = stage.with_code(key_of(outside.weights, vars(rule) | {"evaluator": None}, text))
        path = root.data / "key_tokens" / f"{key}.json"
        with suppress(DamagedError, FileNotFoundError):
            return read_record(path)["spans"]
        write_record(path, {"spans": (spans := key_spans(text, engine(), tokenizer, rule))})
        return spans

    return find
