"""Run a HELMET checkout's own evaluation on a stand-in for the model.

It is a script, run in the checkout's folder by a Python that need not have longablate. It reads a
job from the file named by its argument, and writes a JSON line for each item. Without `replies` the
job records the prompts, and with them it lets HELMET score.
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

SCRIPT = __file__
_KEPT_FIELDS = ("id", "qid", "question", "answer", "depth")


class _RecordedError(Exception):
    """Ends HELMET's run once it has prepared every prompt."""


class _StandIn:
    def __init__(self, args: Any, job: dict[str, Any], write: Any) -> None:
        self._args, self._job, self._write, self.tokenizer = args, job, write, None
        if "tokenizer" in job:
            from transformers import PreTrainedTokenizerFast

            self.tokenizer = PreTrainedTokenizerFast.from_pretrained(job["tokenizer"])
            self.tokenizer.chat_template = job["chat_template"]

    def prepare_inputs(self, record: dict[str, Any], data: Any) -> dict[str, Any]:
        if self.tokenizer is None:
            return {}
        args, context = self._args, record.get("context")
        inputs = import_module("model_utils").tokenize(
            record,
            data,
            tokenizer=self.tokenizer,
            max_length=args.input_max_length,
            generation_max_length=args.generation_max_length,
            use_chat_template=args.use_chat_template,
            system_message=args.system_message,
        )
        is_cut = record.get("context") != context
        self._write(_kept(record) | {"tokens": inputs.input_ids[0].tolist(), "is_cut": is_cut})
        return {}

    def generate_batch(self, inputs: list[Any]) -> list[dict[str, Any]]:
        if "replies" not in self._job:
            raise _RecordedError
        if len(inputs) != len(self._job["replies"]):
            sys.exit("HELMET now builds other items than those that were answered")
        blank = {"input_len": 0, "output_len": 0, "input_text": ""}
        return [{"output": reply, **blank} for reply in self._job["replies"]]


def _kept(record: dict[str, Any]) -> dict[str, Any]:
    passages = {"ctxs": len(record["ctxs"])} if "ctxs" in record else {}
    return {name: record[name] for name in _KEPT_FIELDS if name in record} | passages


def _arguments(job: dict[str, Any], folder: Path) -> Any:
    (config := folder / "config.yaml").write_text(json.dumps(job["arguments"]))
    sys.argv[1:] = ["--config", str(config), "--output_dir", str(folder)]
    sys.argv += ["--no_cuda", "--overwrite", "--num_workers", "0"]
    args = import_module("arguments").parse_arguments()
    args.input_max_length = int(args.input_max_length)
    args.generation_max_length = int(args.generation_max_length)
    return args


def _citation_scores(record: dict[str, Any], dataset: str, folder: Path) -> dict[str, float]:
    """HELMET scores these by file, so each item gets a file of its own."""
    (path := folder / f"{dataset}.json").write_text(json.dumps({"data": [record]}))
    flags = ["--no_rouge"] + ["--citations"] * ("nocite" not in dataset)
    import_module("eval_alce").main(["--f", str(path), *flags])
    scores = json.loads(Path(f"{path}.score").read_text())
    is_empty = not scores.pop("length")  # HELMET leaves such a reply out of the citation means.
    return {
        name: value / (1 if name == "num_preds" else 100)
        for name, value in scores.items()
        if isinstance(value, int | float) and not (is_empty and name.startswith("citation"))
    }


def main(job_file: Path) -> None:
    sys.path[0] = str(Path.cwd())
    job, folder = json.loads(job_file.read_text()), job_file.parent
    args = _arguments(job, folder)
    with (folder / "items.jsonl").open("w") as out:
        model = _StandIn(args, job, write := lambda row: print(json.dumps(row), file=out))
        run_test = import_module("eval").run_test
        try:
            path = run_test(args, model, args.datasets, args.test_files, args.demo_files)
        except _RecordedError:
            return
        result = json.loads(Path(path).read_text())
        for index, record in enumerate(result["data"]):
            scores = {name: values[index] for name, values in result["metrics"].items()}
            if "alce" in args.datasets:
                scores |= _citation_scores(record, args.datasets, folder)
            write(_kept(record) | {"scores": scores})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
