"""Tiny checkpoints as other people's tools save them."""

import json

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from ablate.data.tokenizer import Tokenizer

CONTEXT = "The gate is shut. The ferry leaves in May. " * 5
PROMPT = f"{CONTEXT}\n\nQuestion: When?\nAnswer:"
SIZES = {
    "vocab_size": 320,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.2,
    "bos_token_id": None,
    "eos_token_id": 256,
    "pad_token_id": None,
}


def save_checkpoint(folder, model_type="llama", backend=None, **options):
    """Its config.json holds just these options, as a hand-written one would."""
    folder.mkdir()
    written = json.dumps(SIZES | options | {"model_type": model_type})
    (folder / "config.json").write_text(written)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    (folder / "config.json").write_text(written)
    (backend or Tokenizer.of_bytes().backend).save_pretrained(folder)
    return folder


def likelihood_by_transformers(folder, tokenizer=None):
    tokens = AutoTokenizer.from_pretrained(tokenizer or folder)(
        f"{PROMPT} May", return_tensors="pt"
    ).input_ids
    logits = AutoModelForCausalLM.from_pretrained(folder)(tokens).logits[0]
    return -torch.nn.functional.cross_entropy(logits[-5:-1], tokens[0, -4:], reduction="sum").item()


def ask_one_question(ablate, *words, code=0, context=CONTEXT, **task):
    """Each metric's row, or the error."""
    row = {"context": context, "question": "When?", "answer": "May"}
    (ablate.folder / "one.jsonl").write_text(json.dumps(row))
    (ablate.folder / "eval").mkdir(exist_ok=True)
    suite = {"lengths": 512, "define": {"one": {"file": "one.jsonl", **task}}}
    (ablate.folder / "eval/one.yaml").write_text(json.dumps(suite))
    settings = ("eval=one", "precision=fp32", "wandb.mode=disabled", "--json")
    reply = ablate("eval", *words, *settings, code=code)
    return reply.err if code else {row["metric"]: row for row in reply.json}
