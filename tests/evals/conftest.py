import pytest

from ablate.data.tokenizer import Tokenizer
from evals.catalog import resolve_tasks
from evals.kinds import kind_of
from evals.kinds.base import Order
from evals.prompts import Prompter
from evals.sources.toy import WORDS
from tests.evals.benchmark_files import write_benchmark_files


@pytest.fixture(scope="session")
def tokenizer():
    return Tokenizer.of_bytes(WORDS)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_benchmark_files(tmp_path_factory.mktemp("benchmarks"))


@pytest.fixture(scope="session")
def build(tokenizer, data):
    def task_items_and_texts(name, length, samples=3, tokenizer=tokenizer, **changes):
        [task] = resolve_tasks([name], {name: changes}, samples)
        order = Order(Prompter(task, tokenizer, length), data)
        return task, *zip(*kind_of(task).build(order), strict=True)

    return task_items_and_texts
