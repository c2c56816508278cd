"""Readers that solve each generated task from the prompt's text alone."""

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
    return re.search(f'"{question(prompt)}": "(.*)"', prompt)[1]


def needles(prompt):
    asked = re.split(", | and ", question(prompt).split(" for ")[1][:-1])
    return [v for k, v in re.findall(r"keep for (\S+) is (\S+)\.", prompt) if k in asked]


def rag(prompt):
    return re.search(rf"{question(prompt).split()[-1][:-1]} was founded by (\w+)", prompt)[1]


def rerank(prompt):
    wanted = set(question(prompt).split()) - {"in"}
    shops = re.findall(r"\[(\d+)\] (.*)\.", after_demos(prompt))
    shops.sort(key=lambda shop: -len(wanted & set(shop[1].split())))
    return [number for number, _ in shops[:10]]


def icl(prompt):
    words = set(prompt.splitlines()[-2].split())
    return next(
        n for text, n in re.findall(r"(.*)\nlabel: (\d+)", prompt) if words & {*text.split()}
    )


def long_qa(prompt):
    thing = re.search(r"took the (\w+)", question(prompt))[1]
    story = prompt.split("Story:")[-1]
    taker = re.search(rf"(\w+) took the {thing}\.", story)[1]
    return re.search(rf"{taker} settled in (\w+)", story)[1]


def long_choice(prompt):
    return re.findall(rf"([A-D])\. ({long_qa(prompt)})", prompt)[-1]


def summary(prompt):
    return re.findall(r"([A-Z]\w+) (\w+) ([A-Z]\w+)\.", prompt.split("Text:")[-1])


def ordinal(prompt):
    turn, name = re.search(r"the (\w+) code noted for (\w+)", question(prompt)).groups()
    codes = re.findall(rf"for {name} is (\d+)", prompt)
    return codes[["first", "second", "third", "fourth"].index(turn)]


def state(prompt):
    return re.findall(rf"{question(prompt).split()[2]} moved to (\w+)\.", prompt)[-1]


def graph(prompt):
    roads = dict(re.findall(r"(\w+) leads to (\w+)", prompt))
    town = roads[re.search(r"from (\w+)", question(prompt))[1]]
    while town in roads:
        town = roads[town]
    return town


def members(prompt):
    league = question(prompt).split()[-2]
    return re.findall(rf"\[(\d+)\] (\w+): .* the {league} League", after_demos(prompt))


def variable_tracking(prompt):
    holders = [question(prompt).split()[-1][:-1]]
    for name, source in re.findall(r"Set (\w+) = (\w+)", after_demos(prompt)):
        if source in holders:
            holders.append(name)
    return holders[1:]


def most_common(pattern, count):
    def read(prompt):
        words = re.findall(pattern, after_demos(prompt).split("\n\n")[-2])
        return [word for word, _ in Counter(words).most_common(count)]

    return read


def in_the_passages(prompt):
    return re.search(rf"{question(prompt)[:-1]} is (\w+)", prompt)[1]


def one(answer):
    return [answer, f" {answer}.", f"\nI think that it is {answer}, in the end.", f"**{answer}**"]


def several(answers):
    listed = f"{', '.join(answers[:-1])} and {answers[-1]}" if answers else ""
    return [" ".join(answers), ", ".join(reversed(answers)), f"They are {listed}."]


def ranked(numbers):
    return [
        " > ".join(numbers),
        ", ".join(numbers),
        "Best first: " + " > ".join(f"[{n}]" for n in numbers),
    ]


def lettered(choice):
    return [each.format(*choice) for each in ("{}", "{}. {}", "({})", "It is {1}.", "Option {}.")]


def told(facts):
    return [
        " ".join("{} {} {}.".format(*fact) for fact in facts),
        ", and then ".join("{} {} {}".format(*fact) for fact in reversed(facts)),
        "\n".join("- {2} was {1} by {0}".format(*fact) for fact in facts),
    ]


def cited(found):
    return [
        ", ".join(f"{town} [{number}]" for number, town in found),
        " ".join(f"{town} is a member [{number}]." for number, town in found),
        "They are " + " and ".join(town for _, town in found),
    ]


# Each task's reader, and the ways in which its answer may be put.
ORACLES = {
    "toy_recall": (toy, lambda answer: [answer]),
    "synthetic_json_kv": (json_kv, one),
    "synthetic_multikey": (needles, several),
    "synthetic_multivalue": (needles, several),
    "synthetic_rag": (rag, one),
    "synthetic_rerank": (rerank, ranked),
    "synthetic_icl": (icl, one),
    "synthetic_long_qa": (long_qa, one),
    "synthetic_long_choice": (long_choice, lettered),
    "synthetic_summary": (summary, told),
    "synthetic_cited_prose": (members, cited),
    "synthetic_cited_list": (members, cited),
    "synthetic_ordinal": (ordinal, one),
    "synthetic_state": (state, one),
    "synthetic_graph": (graph, one),
    **{f"ruler_niah_single_{n}": (needles, several) for n in (1, 2, 3)},
    **{f"ruler_niah_multikey_{n}": (needles, several) for n in (1, 2, 3)},
    "ruler_niah_multivalue": (needles, several),
    "ruler_niah_multiquery": (needles, several),
    "ruler_vt": (variable_tracking, several),
    "ruler_cwe": (most_common(r"\d+\. ([a-z]+)", 10), several),
    "ruler_fwe": (most_common("[a-z]{6}", 3), several),
    **dict.fromkeys(("ruler_qa_1", "ruler_qa_2"), (in_the_passages, one)),
}
