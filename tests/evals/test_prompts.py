import pytest

from ablate.data.tokenizer import Tokenizer
from evals.catalog import resolve_tasks
from evals.kinds import kind_of
from evals.kinds.base import Order
from evals.prompts import Prompter


@pytest.fixture
def backend():
    backend = Tokenizer.of_bytes().backend
    backend.add_special_tokens({"bos_token": "<bos>"})
    backend.chat_template = "<bos>User: {{ messages[0].content }}\nBot:"
    return backend


def first_prompt(tokenizer, is_chat=False):
    [task] = resolve_tasks(["synthetic_long_qa"], {}, 1)
    [(item, _)] = kind_of(task).build(Order(Prompter(task, tokenizer, 2048, is_chat), None))
    return tokenizer.decode(item.prompt)


@pytest.mark.parametrize("add_bos", [False, True])
def test_a_prompt_and_an_exported_tokenizer_have_as_many_bos_as_training(
    backend, add_bos, tmp_path
):
    tokenizer = Tokenizer(backend, add_bos)
    assert first_prompt(tokenizer).count("<bos>") == add_bos
    assert first_prompt(tokenizer, is_chat=True).count("<bos>") == 1
    tokenizer.save_for_transformers(tmp_path)
    assert Tokenizer.load(tmp_path, add_bos=None).prefix == tokenizer.prefix


def test_a_chat_template_is_used_only_when_asked_for(backend):
    assert first_prompt(Tokenizer(backend)).endswith("\nAnswer:")
    assert first_prompt(Tokenizer(backend), is_chat=True).endswith("\nBot:")
