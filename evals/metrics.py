"""Scores of one output against its answers, from 0 to 1, under HELMET's metric names."""

import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from evals import matching
from evals.errors import TaskError

Scores = dict[str, float]

_ROUGE = ("rougeL_f1", "rougeL_recall", "rougeLsum_f1", "rougeLsum_recall")
_TEXT = ("exact_match", "f1", "substring_exact_match", *_ROUGE)
METRICS = {
    **dict.fromkeys(("qa", "json_kv", "summary", "icl", "choice"), _TEXT),
    **dict.fromkeys(("ruler", "ruler_any"), ("ruler_recall",)),
    "rerank": ("NDCG@10", "NDCG@5", "MRR", "num_preds"),
    "asqa": ("str_em",),
    "qampari": ("qampari_rec_top5", "qampari_rec", "qampari_prec"),
}
COUNTS = {"num_preds"}

_CUES = {"json_kv": "Corresponding value:", "summary": "Summary:", "icl": "label:"}
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_YES_OR_NO = {"yes", "no", "noanswer"}
CITATION = re.compile(r" ?\[(\d+(?:, ?\d+)*)\]")


class _Matcher(NamedTuple):
    """The ways in which the metrics look for an answer in a text."""

    normalise: Callable[[str], str]
    says: Callable[[str, str], bool]
    quotes: Callable[[str, str], bool]
    is_item: Callable[[str, str], bool]


_HELMET = _Matcher(
    normalise=lambda text: normalise(text),
    says=lambda text, gold: "" != normalise(gold) in normalise(text),
    quotes=lambda text, gold: gold.lower() in text.lower(),
    is_item=lambda text, gold: normalise(gold) == normalise(text),
)
_WHOLE_WORDS = _Matcher(lambda text: " ".join(matching.phrase(text)), *[matching.contains] * 3)


def score(kind: str, output: str, answers: Any) -> Scores:
    """HELMET's values for an output that may start with its cue, such as `Answer:`.

    They differ only where HELMET credits an answer that normalises to nothing, or lets the cue
    spoil QAMPARI's first item. For `rerank`, `answers` maps passage ids to graded labels.
    """
    if kind not in METRICS:
        raise TaskError(f"no kind of scoring is called {kind!r}; choose from {', '.join(METRICS)}")
    return _score(kind, output, _parse(output, _CUES.get(kind, "Answer:")), answers, _HELMET)


def score_reply(
    kind: str, reply: str, answers: Any, follows_cue: bool = True, whole_words: bool = False
) -> Scores:
    """Score what a model wrote. Unlike `score`, it never credits the prompt's own cue or a `no`
    inside `not`, and it reads a label on the next line and a ranking with commas."""
    cue = _CUES.get(kind, "Answer:")
    reply = reply.strip()
    if kind == "rerank":
        reply = reply.replace(",", ">")
    line = _parse(f"{cue} {reply}" if follows_cue else reply, cue)
    scores = _score(kind, reply, line, answers, _WHOLE_WORDS if whole_words else _HELMET)
    if kind == "qa" and (golds := {normalise(gold) for gold in flatten(answers)}) <= _YES_OR_NO:
        scores["substring_exact_match"] = float(bool(golds & set(normalise(reply).split())))
    return scores


def as_points(shares: Scores) -> Scores:
    """From 0 to 100, but for counts."""
    return {metric: value if metric in COUNTS else 100 * value for metric, value in shares.items()}


def _score(kind: str, output: str, line: str, answers: Any, match: _Matcher) -> Scores:
    if kind == "rerank":
        return _ranking_scores(output, answers)
    if kind in ("asqa", "qampari"):
        text = CITATION.sub("", re.sub(r"^\s*answer:", "", output, flags=re.IGNORECASE))
        return (_asqa if kind == "asqa" else _qampari)(text.replace("\n", " "), answers, match)
    golds = flatten(answers)
    if kind in ("ruler", "ruler_any"):
        found = [match.quotes(output, gold) for gold in golds]
        return {"ruler_recall": sum(found) / len(found) if kind == "ruler" else float(any(found))}
    candidates = {line} if kind == "icl" else {output, line}
    scores = _best(_text_scores(text, gold, match) for text in candidates for gold in golds)
    if kind == "choice":
        # The letter A is also an article, so articles must stay.
        is_named = any(_plain(text) == _plain(gold) for text in candidates for gold in golds)
        is_quoted = len(golds) > 1 and match.quotes(output, golds[1])
        scores["exact_match"] = float(is_named or is_quoted)
        scores["substring_exact_match"] = float(is_quoted)
    return scores


def flatten(answers: Any) -> list[str]:
    if isinstance(answers, str):
        return [answers]
    return [gold for group in answers for gold in flatten(group)]


def _plain(text: str) -> str:
    return " ".join(text.lower().translate(_NO_PUNCTUATION).split())


def normalise(text: str) -> str:
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", _plain(text)).split())


def _parse(output: str, cue: str) -> str:
    """The rest of the line after the first cue, else the first line, less a repeated cue."""
    after_cue = re.search(f"{re.escape(cue)}(.*)", output, re.IGNORECASE)
    line = after_cue[1] if after_cue else output.partition("\n")[0]
    return re.sub(f"^{re.escape(cue)}", "", line.strip(), flags=re.IGNORECASE).strip()


def _best(candidates: Iterable[Scores]) -> Scores:
    rows = list(candidates)
    return {name: max(row[name] for row in rows) for name in rows[0]}


def _text_scores(text: str, gold: str, match: _Matcher) -> Scores:
    said, wanted = match.normalise(text), match.normalise(gold)
    # A gold that normalises to nothing would match anything, so it must be said as written.
    is_exact = said == wanted if wanted else text.strip().lower() == gold.strip().lower() != ""
    rouge = _rouge()(gold, text)
    return {
        "exact_match": float(is_exact),
        "f1": _token_f1(said, wanted),
        "substring_exact_match": float(is_exact or match.says(text, gold)),
        **{f"{name}_f1": float(value.fmeasure) for name, value in rouge.items()},
        **{f"{name}_recall": float(value.recall) for name, value in rouge.items()},
    }


def _token_f1(said: str, wanted: str) -> float:
    if said != wanted and _YES_OR_NO & {said, wanted}:
        return 0.0
    common = (Counter(said.split()) & Counter(wanted.split())).total()
    return 2 * common / (len(said.split()) + len(wanted.split())) if common else 0.0


@cache
def _rouge() -> Callable[[str, str], dict[str, Any]]:
    from rouge_score import rouge_scorer, tokenizers

    # Passing the tokenizer keeps rouge-score from logging through absl, which adds a root handler.
    stemming = tokenizers.DefaultTokenizer(use_stemmer=True)
    return rouge_scorer.RougeScorer(["rougeL", "rougeLsum"], tokenizer=stemming).score


def _ranking_scores(output: str, labels: Mapping[str, int]) -> Scores:
    import pytrec_eval

    cleaned = re.sub(r"[\[\]:]", "", output).lower().replace("id", "")
    chain = max(re.findall(r"\d+(?:\s*>\s*\d+)*", cleaned), key=len, default="")
    ranking = list(dict.fromkeys(re.findall(r"\d+", chain))) or ["none"]
    run = {passage: float(-rank) for rank, passage in enumerate(ranking)}
    measures = {"ndcg_cut.5,10", "recip_rank"}
    evaluator = pytrec_eval.RelevanceEvaluator({"query": dict(labels)}, measures)
    result = evaluator.evaluate({"query": run})["query"]
    return {
        "NDCG@10": round(result["ndcg_cut_10"], 5),
        "NDCG@5": round(result["ndcg_cut_5"], 5),
        "MRR": round(result["recip_rank"], 5),
        "num_preds": len(ranking),
    }


def _asqa(text: str, answers: Any, match: _Matcher) -> Scores:
    found = [any(match.says(text, alias) for alias in flatten(group)) for group in answers]
    return {"str_em": sum(found) / len(found)}


def _qampari(text: str, answers: Any, match: _Matcher) -> Scores:
    listed, groups = list(filter(match.normalise, text.split(","))), list(map(flatten, answers))
    named = [
        [any(match.is_item(item, alias) for alias in group) for group in groups] for item in listed
    ]
    hits, right = sum(map(any, zip(*named, strict=True))), sum(map(any, named))
    return {
        "qampari_rec_top5": min(5, hits) / min(5, len(groups)),
        "qampari_rec": hits / len(groups),
        "qampari_prec": right / len(listed) if listed else 0.0,
    }
