import pytest

from evals import TaskError
from evals.catalog import resolve_tasks
from evals.graders import Graders
from evals.graders.citations import citation_scores, load_entailment
from evals.graders.judge import JudgeConfig
from evals.items import Item
from tests.servers import serving

[LONG_QA] = resolve_tasks(["helmet_narrativeqa"], {})
[SUMMARY] = resolve_tasks(["helmet_multi_lexsum"], {})
ITEM = Item("0", [], answers=["Paris"], grading={"question": "Where?", "keypoints": [*"abcd"]})


class Endpoint:
    """Gives these replies in turn, and then the last for ever. A number is an HTTP status."""

    def __init__(self, *replies):
        self.replies, self.keys = list(replies), []

    def __call__(self, path, body, headers):
        assert path == "/v1/chat/completions"
        self.keys.append(headers["Authorization"])
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, int):
            return reply, {"error": {"message": "no"}}
        return 200, {"choices": [{"index": 0, "message": {"role": "assistant", "content": reply}}]}


@pytest.fixture
def grade(tmp_path):
    def graded(endpoint, task=LONG_QA, reply="In Paris.", **options):
        with serving(endpoint) as url:
            graders = Graders(JudgeConfig(f"{url}/v1", "judge", **options), None, tmp_path)
            [scores], unusable = graders.grade(task, [ITEM], [reply])
        return scores["judged"], unusable

    return graded


def test_a_verdict_is_retried_cached_and_asked_for_with_no_other_services_key(grade, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    endpoint = Endpoint(
        429, 500, None, '{"fluency": 1, "correctness": 7}', 'So: {"fluency": 1, "correctness": 2}'
    )
    assert grade(endpoint) == (2 / 3, 0)
    assert grade(Endpoint(500)) == (2 / 3, 0)
    assert endpoint.keys == ["Bearer none"] * 5


def test_unusable_verdicts_are_counted_and_too_many_stop_the_evaluation(grade):
    assert grade(Endpoint("Hmm."), max_unusable=1) == (0, 1)
    with pytest.raises(TaskError, match="no usable verdict on 1 of 1"):
        grade(Endpoint("Hmm."))
    with pytest.raises(TaskError, match="JUDGE_API_KEY"):
        grade(Endpoint(401))


def test_a_summary_scores_the_harmonic_mean_of_recall_and_precision(grade):
    endpoint = Endpoint('{"fluency": 1}', '{"covered": 1}', '{"supported": 1}')
    assert grade(endpoint, SUMMARY, "It began. It ended.") == pytest.approx((1 / 3, 0))


def test_citation_recall_and_precision():
    def entails(pairs):
        return [claim.rstrip(".") in premise for premise, claim in pairs]

    grading = {"documents": ["Cats purr", "Dogs bark", "Fish swim"]}
    reply = "Cats purr [1][2]. Dogs bark.[2] Fish swim [9]. Birds sing [3]."
    assert citation_scores(reply, grading, False, entails) == {
        "citation_recall": 2 / 4,
        "citation_precision": 2 / 4,
    }


@pytest.mark.slow
@pytest.mark.download
def test_a_real_entailment_model_credits_only_the_supporting_document():
    grading = {"documents": ["The bridge opened in 1932.", "Bananas are yellow when ripe."]}
    entails = load_entailment("facebook/bart-large-mnli")
    recalls = [
        citation_scores(f"It was in 1932 that the bridge opened [{n}].", grading, False, entails)
        for n in (1, 2)
    ]
    assert [scores["citation_recall"] for scores in recalls] == [1, 0]
