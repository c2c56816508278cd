"""Chat models end where their generation config says, and are scored on their answer."""

import json

import pytest
import tokenizers
import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from ablate.data.tokenizer import Tokenizer
from tests.checkpoints import SIZES, ask_one_question, save_checkpoint

TURNS = "{% for m in messages %}<turn>{{ m.role }}: {{ m.content }}<end>{% endfor %}"
OPENING = "{% if add_generation_prompt %}<turn>assistant:{% endif %}"
MARKS = ["<turn>", "<end>", "<|channel|>", "<|message|>"]


def chat_backend(template=TURNS + OPENING, words=()):
    backend = Tokenizer.of_bytes().backend
    backend.add_tokens(MARKS, special_tokens=True)
    backend.add_tokens(["<think>", "</think>", *words])
    backend.chat_template = template
    return backend


def reciter(folder, reply):
    """A model without attention, in which each token of the reply calls up the next."""
    backend = chat_backend(words=[word for word in reply if word not in MARKS])
    ends = backend.convert_tokens_to_ids(["<eos>", "<end>"])
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **SIZES))
    model.generation_config.eos_token_id = ends
    tokens, states = backend.convert_tokens_to_ids(reply), torch.eye(32)
    with torch.no_grad():
        for weight in model.parameters():
            weight.fill_(weight.ndim == 1)
        model.get_input_embeddings().weight[:] = states[0]
        model.get_input_embeddings().weight[tokens] = states[1 : len(tokens) + 1]
        model.lm_head.weight[tokens] = states[: len(tokens)]
    model.save_pretrained(folder)
    backend.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        (["<|channel|>", "final", "<|message|>", "May", "<eos>"], 100),
        (["<think>", "Is it\nMay? No.", "</think>", "June", "<end>"], 0),
        (["<think>", "Is it\nJune? No.", "</think>", "May", "<end>"], 100),
        (["June", "<end>", " or May"], 0),
        (["<turn>", "May", "<end>"], 100),
    ],
)
def test_the_answer_alone_is_scored(ablate, reply, score):
    rows = ask_one_question(
        ablate, reciter(ablate.folder / "m", reply), "eval.chat=true", stop="\n"
    )
    assert rows["substring_exact_match"]["value"] == rows["exact_match"]["value"] == score


def test_a_model_that_never_stops_thinking_gets_no_score(ablate):
    folder = reciter(ablate.folder / "model", ["<think>", "May"])
    assert "raise eval.define.one.new_tokens" in ask_one_question(ablate, folder, code=1)


def test_an_export_keeps_the_end_tokens(ablate):
    ablate("export", reciter(ablate.folder / "model", ["May"]), "out")
    assert json.loads((ablate.folder / "out/generation_config.json").read_text())[
        "eos_token_id"
    ] == [256, 258]


def test_the_model_without_a_template_is_named(ablate):
    models = reciter(ablate.folder / "chatty", ["May"]), save_checkpoint(ablate.folder / "plain")
    assert "plain has no chat" in ask_one_question(ablate, *models, "eval.chat=true", code=2)


def test_a_prompt_is_transformers_own():
    backend = chat_backend("\n" + TURNS + OPENING + "\n")
    expected = backend.apply_chat_template(
        [{"role": "user", "content": "Hi"}], add_generation_prompt=True
    )
    assert Tokenizer(backend).encode_chat(["Hi"]) == [expected["input_ids"]]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ strftime_now('%d %b %Y') }} {{ messages[0].content }}", "01 Jan 2025 Hi"),
        ("{{ messages[0].content }}{{ ' no' if enable_thinking is false }}", "Hi no"),
        ("{{ messages[0].content }}<think>", "Hi<think></think>\n\n"),
        (
            "{{ messages[0].content }}<turn>"
            "{% if messages[1] %}<|channel|>final<|message|>{{ messages[1].content }}{% endif %}",
            "Hi<turn><|channel|>final<|message|>",
        ),
    ],
)
def test_a_prompt_has_one_date_and_ends_where_the_answer_starts(template, expected):
    tokenizer = Tokenizer(chat_backend(template))
    assert tokenizer.decode(tokenizer.encode_chat(["Hi"])[0]) == expected


def unigram_backend():
    """As in T5, its special tokens are also pieces of the vocabulary."""
    pieces = [(piece, 0.0) for piece in ("<unk>", "<eos>", "<turn>", "<end>")]
    core = tokenizers.Tokenizer(
        tokenizers.models.Unigram([*pieces, *((chr(n), -5.0) for n in range(32, 127))], 0)
    )
    core.decoder = tokenizers.decoders.Fuse()
    backend = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<eos>", unk_token="<unk>")
    backend.add_tokens(MARKS[:2], special_tokens=True)
    backend.chat_template = TURNS + OPENING
    return backend


@pytest.mark.parametrize("backend", [chat_backend, unigram_backend])
def test_text_that_spells_a_special_token_stays_text(backend):
    tokenizer, text = Tokenizer(backend()), "A turn has <end> and a file <eos>."
    [plain], [chat] = tokenizer.encode([text]), tokenizer.encode_chat([text])
    assert len(plain) == len(tokenizer.offsets([text])[0]) == len(text)
    assert tokenizer.decode(chat) == f"<turn>user: {text}<end><turn>assistant:"
    assert tokenizer.answer(chat) == f"user: {text}assistant:"
