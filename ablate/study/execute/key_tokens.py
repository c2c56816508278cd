"""LongPPL's key tokens: found once by the evaluator, and kept for every model of a study."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from ablate.data.tokenizer import Tokenizer
from ablate.study.inputs.outside import open_outside
from ablate.study.settings.config import Start
from ablate.study.store.keys import key_of
from ablate.train.config import Runtime
from ablate_base.files import read_record, write_record
from evals.perplexity import KeyTokenRule, key_spans


def key_span_finder(
    rule: KeyTokenRule, folder: Path, runtime: Runtime
) -> Callable[[str], list[list[int]]]:
    from ablate.study.execute.engines import outside_engine

    outside = open_outside(Start(rule.evaluator), download=True)
    name = outside.folder if Path(rule.evaluator).exists() else rule.evaluator
    tokenizer = Tokenizer.load(name, add_bos=outside.lineage.get("add_bos"))
    engine = cache(lambda: outside_engine(outside, outside.architecture, "bf16", runtime))

    def find(text: str) -> list[list[int]]:
        path = folder / f"{key_of(outside.weights, vars(rule) | {'evaluator': None}, text)}.json"
        if not path.exists():
            write_record(path, {"spans": key_spans(text, engine(), tokenizer, rule)})
        return read_record(path)["spans"]

    return find
