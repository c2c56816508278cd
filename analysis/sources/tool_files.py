"""The scores in one model's result files from HELMET, RULER or lm-eval."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from ablate_base.benchmarks import (
    helmet_cluster,
    helmet_listing,
    helmet_points,
    lm_eval_scores,
    ruler_length,
    ruler_listing,
    ruler_rules,
)
from ablate_base.errors import UsageError, first_line, require
from ablate_base.files import Json
from ablate_base.spelling import parse_length
from analysis.errors import AnalysisError

_JUDGED = "-gpt4eval_o.json"
# What makes HELMET's items and replies. The chat template belongs to the model.
_HELMET_PROTOCOL = (
    "datasets",
    "max_test_samples",
    "shots",
    "seed",
    "do_sample",
    "generation_max_length",
    "stop_newline",
)


@dataclass(frozen=True)
class Score:
    task: str
    category: str
    length: int | None
    metric: str
    value: float
    headline: bool
    protocol: str
    items: list[tuple[str, float]]
    """Each item's cluster and value. Empty if the file has only the mean."""


def scores_in(folder: Path) -> Iterator[tuple[Path, Score]]:
    for path in sorted(folder.rglob("*.json*")):
        if path.match("results_*.json"):
            read = _lm_eval
        elif path.match("*_in*_size*_shots*.json"):
            read = _helmet
        elif path.suffix == ".jsonl" and not path.match("samples_*"):
            read = _ruler
        else:
            continue
        try:
            yield from ((path, score) for score in read(path))
        except UsageError as error:
            raise AnalysisError(f"{path}: {error}") from error
        except (KeyError, TypeError, ValueError) as error:
            raise AnalysisError(
                f"cannot read the results in {path} ({type(error).__name__}: {first_line(error)}); "
                "let its job finish, or move it away"
            ) from error


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:8]


def _lines(path: Path) -> Iterator[Json]:
    with path.open(encoding="utf-8-sig") as lines:
        yield from (json.loads(line) for line in lines if line.strip())


def _helmet(path: Path) -> Iterator[Score]:
    if path.with_name(path.stem + _JUDGED).exists():  # The judge's copy holds all of this one.
        return
    result = json.loads(path.read_bytes())
    args, records = result["args"], result["data"]
    name, category, headline = helmet_listing(args["datasets"])
    clusters = [helmet_cluster(record, index) for index, record in enumerate(records)]
    columns: dict[str, Sequence[tuple[str, float | None]]] = {
        metric: [
            (c, helmet_points(metric, value)) for c, value in zip(clusters, values, strict=True)
        ]
        for metric, values in result["metrics"].items()
        if helmet_points(metric, 0) is not None
    }
    if judged := [
        (c, _verdict(r)) for c, r in zip(clusters, records, strict=True) if r.get("gpt-4-scores")
    ]:
        columns["judged"], headline = judged, ("judged",)
    means = {metric: fmean(value or 0 for _, value in items) for metric, items in columns.items()}
    if category == "cite":  # A second script writes these, and only their means.
        second = Path(f"{path}.score")
        require(second.exists(), "it has no .score file; run HELMET's eval_alce.py on it")
        cited = json.loads(second.read_bytes())
        means |= {metric: cited[metric] for metric in headline}
    protocol = _digest(Path(args["test_files"]).name, *map(args.get, _HELMET_PROTOCOL), headline)
    for metric, mean in means.items():
        items = [(cluster, value or 0.0) for cluster, value in columns.get(metric, ())]
        length = int(args["input_max_length"])
        yield Score(name, category, length, metric, mean, metric in headline, protocol, items)


def _verdict(record: Json) -> float:
    scores = record["gpt-4-scores"]
    return 100 * (scores["f1"] if "f1" in scores else scores["fluency"] * scores["correctness"] / 3)


def _ruler(path: Path) -> Iterator[Score]:
    with path.open("rb") as lines:
        first = lines.readline()
    if not (b'"pred"' in first and b'"outputs"' in first):  # Its generated data, say.
        return
    require(not re.search(r"-\d+$", path.stem), "it is one chunk; RULER's evaluate.py merges them")
    (name, category, [metric]), items, lengths = ruler_listing(path.stem), [], []
    takes_any = ruler_rules(path.stem)[1]
    for row in _lines(path):
        found = [answer.lower() in row["pred"].lower() for answer in row["outputs"]]
        # Rows have no fixed order, and `index` is not unique, so an item is known by its answers.
        items.append(
            (_digest(row["outputs"]), 100 * (float(any(found)) if takes_any else fmean(found)))
        )
        lengths.append(row["length"])
    mean, length = fmean(value for _, value in items), ruler_length(path, lengths)
    yield Score(name, category, length, metric, mean, True, _digest(len(items)), items)


def _lm_eval(path: Path) -> Iterator[Score]:
    result, stamp = json.loads(path.read_bytes()), path.stem.removeprefix("results_")
    for task, values in result["results"].items():
        if task not in result["configs"]:  # A group, which would count its tasks twice.
            continue
        log, config = path.with_name(f"samples_{task}_{stamp}.jsonl"), result["configs"][task]
        small = ("doc_id", "filter", *(key.partition(",")[0] for key in values))
        samples = (
            [{k: row[k] for k in small if k in row} for row in _lines(log)] if log.exists() else []
        )
        counts = result.get("n-samples", {}).get(task)
        protocol = _digest(result.get("versions", {}).get(task), config.get("num_fewshot"), counts)
        size = config.get("metadata", {}).get("max_seq_lengths") if "babilong" in task else None
        for each in lm_eval_scores(task, values, samples):
            length = each.length or (size and parse_length(size)) or None
            category, items = "lm_eval" if length else "control", list(each.items.items())
            yield Score(
                task, category, length, each.metric, each.value, bool(length), protocol, items
            )
