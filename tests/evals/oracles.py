"""Readers that solve each generated task from the prompt's text alone."""

import json
import re
from collections import Counter


def question(prompt):
    return re.findall(r"(?:Question|Query|Key): (.*)", prompt)[-1]


def after_demos(prompt):
    return re.split(r"(?:Answer|Order|Summary): .*\n\n", prompt)[-1]


def toy(prompt):
    key = re.search(r"<(\d+)\?>$", prompt)[1]
    return f"<{re.search(rf'<{key}=([0-9]+)>', prompt)[1]}>"


def json_kv(prompt):
    return json.loads(prompt[: prompt.index("}") + 1])[question(prompt)]


def needles(prompt):
    asked = re.split(", | and ", question(prompt).split(" for ")[1][:-1])
    return " ".join(
        v for k, v in re.findall(r"secret \w+ for (\S+) is (\S+)\.", prompt) if k in asked
    )


def rag(prompt):
    return re.search(rf"{question(prompt).split()[-1][:-1]} was founded by (\w+)", prompt)[1]


def rerank(prompt):
    wanted = set(question(prompt).split()) - {"in"}
    shops = re.findall(r"\[(\d+)\] (.*)\.", after_demos(prompt))
    shops.sort(key=lambda shop: -len(wanted & set(shop[1].split())))
    return " > ".join(number for number, _ in shops[:10])


def icl(prompt):
    words = set(prompt.splitlines()[-2].split())
    return next(
        n for text, n in re.findall(r"(.*)\nlabel: (\d+)", prompt) if words & {*text.split()}
    )


def long_qa(prompt):
    thing = re.search(r"took the (\w+)", question(prompt))[1]
    story = prompt.split("Story:")[1]
    taker = re.search(rf"(\w+) took the {thing}\.", story)[1]
    return re.search(rf"{taker} settled in (\w+)", story)[1]


def long_choice(prompt):
    return re.findall(rf"([A-D])\. {long_qa(prompt)}", prompt)[-1]


def summary(prompt):
    return " ".join(re.findall(r"[A-Z]\w+ \w+ [A-Z]\w+\.", prompt.split("Text:")[1]))


def members(prompt):
    league = question(prompt).split()[-2]
    return re.findall(rf"\[(\d+)\] (\w+): .* the {league} League", after_demos(prompt))


def variable_tracking(prompt):
    holders = [question(prompt).split()[-1][:-1]]
    for name, source in re.findall(r"Set (\w+) = (\w+)", after_demos(prompt)):
        if source in holders:
            holders.append(name)
    return " ".join(holders[1:])


def most_common(pattern, count):
    def read(prompt):
        words = re.findall(pattern, after_demos(prompt).split("\n\n")[-2])
        return " ".join(word for word, _ in Counter(words).most_common(count))

    return read


# Each task's reader, and the most that a reader without the context should score.
ORACLES = {
    "toy_recall": (toy, 20),
    "synthetic_json_kv": (json_kv, 0),
    "synthetic_multikey": (needles, 0),
    "synthetic_multivalue": (needles, 0),
    "synthetic_rag": (rag, 0),
    "synthetic_rerank": (rerank, 1),
    "synthetic_icl": (icl, 25),
    "synthetic_long_qa": (long_qa, 0),
    "synthetic_long_choice": (long_choice, 45),
    "synthetic_summary": (summary, 15),
    "synthetic_cited_prose": (lambda p: " ".join(f"{t} is [{n}]." for n, t in members(p)), 0),
    "synthetic_cited_list": (lambda p: ", ".join(f"{t} [{n}]" for n, t in members(p)), 0),
    **{f"ruler_niah_single_{n}": (needles, 0) for n in (1, 2, 3)},
    **{f"ruler_niah_multikey_{n}": (needles, 0) for n in (1, 2, 3)},
    "ruler_niah_multivalue": (needles, 0),
    "ruler_niah_multiquery": (needles, 0),
    "ruler_vt": (variable_tracking, 0),
    "ruler_cwe": (most_common(r"\d+\. ([a-z]+)", 10), 2),
    "ruler_fwe": (most_common("[a-z]{6}", 3), 0),
    **dict.fromkeys(
        ("ruler_qa_1", "ruler_qa_2"),
        (lambda p: re.search(rf"{question(p)[:-1]} is (\w+)", p)[1], 0),
    ),
}
