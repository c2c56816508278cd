"""Citation recall and precision as ALCE defines them (Gao et al., 2023)."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from evals.errors import TaskError
from evals.metrics import CITATION

Entails = Callable[[Sequence[tuple[str, str]]], list[bool]]
"""For each (premise, claim), whether the premise entails the claim."""

CITATION_METRICS = ("citation_recall", "citation_precision")
_MAX_CITATIONS = 3
_SHORTEST_CLAIM = 5


def sentences(text: str) -> list[str]:
    from nltk.tokenize import PunktSentenceTokenizer

    # Citations written after the full stop belong to the sentence before them.
    text = re.sub(rf"([.!?])((?:{CITATION.pattern})+)", r"\2\1", text.replace("\n", " "))
    return [s for s in PunktSentenceTokenizer().tokenize(text) if len(s) >= _SHORTEST_CLAIM]


def citation_scores(
    reply: str, grading: dict[str, Any], is_list: bool, entails: Entails
) -> dict[str, float]:
    """Only the documents that the model was shown can be cited, and they count from 1."""
    documents = grading["documents"]

    def supports(numbers: Sequence[int], claim: str) -> bool:
        premise = "\n".join(documents[number - 1] for number in numbers)
        return bool(numbers) and entails([(premise, claim)])[0]

    if is_list:
        entries = re.split(r",(?![^\[]*\])", reply.strip().rstrip(".,"))
        claims = [f"{grading['question']} {entry.strip()}" for entry in entries if entry.strip()]
    else:
        claims = sentences(reply)
    supported = counted = precise = 0
    for marked in claims:
        cited = [int(n) for group in CITATION.findall(marked) for n in group.split(",")]
        if not cited or not all(1 <= number <= len(documents) for number in cited):
            continue
        cited, claim = cited[:_MAX_CITATIONS], CITATION.sub("", marked).strip()
        counted += len(cited)
        if supports(cited, claim):
            supported += 1
            precise += sum(
                len(cited) == 1
                or supports([number], claim)
                or not supports(cited[:place] + cited[place + 1 :], claim)
                for place, number in enumerate(cited)
            )
    return {
        "citation_recall": supported / len(claims) if claims else 0.0,
        "citation_precision": precise / counted if counted else 0.0,
    }


@cache
def load_entailment(name: str) -> Entails:
    """An NLI classifier, or a T5 model of the TRUE kind that writes 1 for entailment."""
    import torch
    import transformers

    options: dict[str, Any] = {"trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(name, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        raise TaskError(f"cannot load eval.nli={name} ({str(error).splitlines()[0]})") from error
    labels = {label.lower(): index for index, label in config.id2label.items()}
    is_classifier = "entailment" in labels
    if not is_classifier and not config.is_encoder_decoder:
        raise TaskError(f"eval.nli={name} has no `entailment` label; name an NLI model")
    kind = "SequenceClassification" if is_classifier else "Seq2SeqLM"
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name, **options).to(device)

    @torch.inference_mode()
    def entails(pairs: Sequence[tuple[str, str]]) -> list[bool]:
        batching = {"padding": True, "return_tensors": "pt"}
        if is_classifier:
            inputs = tokenizer(*map(list, zip(*pairs, strict=True)), truncation=True, **batching)
            return (model(**inputs.to(device)).logits.argmax(1) == labels["entailment"]).tolist()
        inputs = tokenizer([f"premise: {p} hypothesis: {c}" for p, c in pairs], **batching)
        outputs = model.generate(**inputs.to(device), max_new_tokens=4)
        verdicts = tokenizer.batch_decode(outputs, skip_special_tokens=True)
        return [verdict.strip() == "1" for verdict in verdicts]

    return entails
