"""A real base model finds each generated task's answer likelier with its evidence than without."""

import re
from statistics import fmean

import pytest
import torch
from transformers import AutoModelForCausalLM

from ablate.data.tokenizer import Tokenizer
from ablate.infer.engine import Engine
from ablate.model.devices import compute_dtype
from ablate.model.weights import from_transformers
from evals.metrics import flatten
from tests.evals.oracles import ORACLES, long_qa

pytestmark = [pytest.mark.slow, pytest.mark.download]

MODEL = "HuggingFaceTB/SmolLM2-135M"
# One task for each generator and haystack. The rest differ from these only in their options.
TASKS = [name for name in ORACLES if name.startswith("synthetic_")]
TASKS += ["ruler_niah_single_2", "ruler_vt", "ruler_cwe", "ruler_fwe", "ruler_qa_1"]


@pytest.fixture(scope="module")
def smol():
    model = from_transformers(AutoModelForCausalLM.from_pretrained(MODEL))
    cpu = torch.device("cpu")
    return Engine(model, cpu, compute_dtype("bf16", cpu)), Tokenizer.load(MODEL)


def without_evidence(name, item, prompt):
    """Each mention of an answer in the context gives way to a word that is none."""
    answers = flatten(item.answers)
    if name == "synthetic_rerank":
        answers = [number for number, label in item.answers.items() if label]
    elif name == "synthetic_summary":
        answers = [deed for _, deed, _ in item.grading["facts"]]
    elif name == "synthetic_long_choice":  # The options keep the answer, so both facts go.
        thing = re.findall(r"who took the (\w+)", prompt)[-1]
        demos, story = prompt.split("Story:")
        facts = rf"(took the {thing}|settled in {long_qa(prompt)})\."
        return f"{demos}Story:{re.sub(facts, 'slept late.', story)}"
    return re.sub(rf"\b({'|'.join(answers)})\b", "nothing", prompt)


@pytest.mark.parametrize("length", [1280, 2048])
@pytest.mark.parametrize("name", TASKS)
def test_the_likelihood_falls_when_the_evidence_is_removed(build, smol, name, length):
    engine, tokenizer = smol
    _, items, prompts = build(
        name, length, samples=6 if "choice" in name else 2, tokenizer=tokenizer
    )
    blinded = [without_evidence(name, *each) for each in zip(items, prompts, strict=True)]
    golds = [item.gold for item in items]
    seeing, blind = (
        fmean(score for _, _, score, _ in engine.complete(tokenizer.encode(texts), golds, 0))
        for texts in (prompts, blinded)
    )
    print(f"{name} at {length}: {seeing:.2f} nats, and {blind:.2f} without the evidence")
    assert seeing > blind + 0.2
