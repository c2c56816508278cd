"""What the judge is asked. It never sees the long document."""

from evals.graders.citations import sentences
from evals.graders.judge import Ask, Rubric
from evals.items import Item
from evals.metrics import flatten

_FLUENCY = (
    "fluency is 0 if the text is garbled or keeps repeating itself, and otherwise 1, even if it "
    "stops in mid-sentence."
)


def _numbered(lines: list[str]) -> str:
    return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1))


def judge_answer(ask: Ask, item: Item, reply: str) -> float:
    verdict = ask(
        f"Grade a reply to a question about a story.\n{_FLUENCY}\n"
        "correctness is 0 if the reply matches no accepted answer, 1 if it matches one in part, "
        "2 if it matches one but adds things beside the point, and 3 if it simply matches one.\n\n"
        f"Question: {item.grading['question']}\n"
        f"Accepted answers:\n{_numbered(flatten(item.answers))}\n\n<reply>\n{reply}\n</reply>",
        {"fluency": (0, 1), "correctness": (0, 3)},
    )
    return verdict["fluency"] * verdict["correctness"] / 3


def judge_summary(ask: Ask, item: Item, reply: str) -> float:
    """Fluency times the harmonic mean of key points covered and sentences supported."""
    summary = f"<summary>\n{reply}\n</summary>"
    if not ask(f"Grade this summary. {_FLUENCY}\n\n{summary}", {"fluency": (0, 1)})["fluency"]:
        return 0.0
    points, claims = item.grading["keypoints"], sentences(reply) or [reply]
    covered = ask(
        f"Count the key points that the summary states.\n\n{_numbered(points)}\n\n{summary}",
        {"covered": (0, len(points))},
    )["covered"]
    reference = item.grading.get("reference") or flatten(item.answers)[0]
    supported = ask(
        "Count the numbered sentences that the reference backs up.\n\n"
        f"<reference>\n{reference}\n</reference>\n\n{_numbered(claims)}",
        {"supported": (0, len(claims))},
    )["supported"]
    recall, precision = covered / len(points), supported / len(claims)
    return 2 * recall * precision / (recall + precision) if covered and supported else 0.0


RUBRICS: dict[str, Rubric] = {"judge_qa": judge_answer, "judge_summary": judge_summary}
