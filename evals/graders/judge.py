"""A judge behind any OpenAI-compatible endpoint: cached, retried, and its failures counted."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evals.errors import TaskError
from evals.items import Item

_THINKING_TOKENS = 8192

Limits = dict[str, tuple[int, int]]
Ask = Callable[[str, Limits], dict[str, int]]
"""Sends a prompt, and returns whole numbers within the inclusive limits, by name."""
Rubric = Callable[[Ask, Item, str], float]


@dataclass(frozen=True)
class JudgeConfig:
    url: str
    """The base URL, such as https://api.openai.com/v1."""
    model: str
    api_key_env: str = "JUDGE_API_KEY"
    """The variable that holds the key. No other key is ever sent, and none is stored."""
    max_tokens: int = 1024
    reasoning: bool = False
    """For OpenAI's reasoning models, which take no temperature and count thinking as tokens."""
    attempts: int = 3
    concurrency: int = 8
    max_unusable: float = 0.02
    """Up to this share of items may get no usable verdict. They score 0 and are counted."""

    def __post_init__(self) -> None:
        if min(self.max_tokens, self.attempts, self.concurrency) < 1:
            raise TaskError("max_tokens, attempts and concurrency must be 1 or more")


class _UnusableError(Exception):
    pass


class Judge:
    def __init__(self, config: JudgeConfig, cache: Path) -> None:
        import openai

        self._config, self._cache = config, cache
        # The client itself retries lost connections, time-outs, 408, 409, 429 and 5xx.
        self._client = openai.OpenAI(
            base_url=config.url,
            api_key=os.environ.get(config.api_key_env) or "none",
            max_retries=config.attempts,
            timeout=300,
        )

    def check(self) -> None:
        self._reply("Reply with one word.", max_tokens=1)

    def grade_all(
        self, rubric: Rubric, pairs: Sequence[tuple[Item, str]]
    ) -> tuple[list[float], int]:
        def grade(pair: tuple[Item, str]) -> float | None:
            try:
                return rubric(self.ask, *pair) if pair[1].strip() else 0.0
            except _UnusableError:
                return None

        with ThreadPoolExecutor(self._config.concurrency) as pool:
            scores = list(pool.map(grade, pairs))
        unusable = scores.count(None)
        if unusable > self._config.max_unusable * len(scores):
            raise TaskError(
                f"the judge {self._config.model} gave no usable verdict on {unusable} of "
                f"{len(scores)} items; run again, use a stronger judge, or raise "
                "eval.judge.max_unusable to score them 0"
            )
        return [score or 0.0 for score in scores], unusable

    def ask(self, prompt: str, limits: Limits) -> dict[str, int]:
        form = ", ".join(f'"{name}": <{low} to {high}>' for name, (low, high) in limits.items())
        prompt += f"\n\nThink briefly, then end with whole numbers in JSON: {{{form}}}"
        digest = hashlib.sha256(json.dumps([self._config.model, prompt]).encode()).hexdigest()
        path = self._cache / f"{digest}.txt"
        if path.exists() and (verdict := _verdict(path.read_text(encoding="utf-8"), limits)):
            return verdict
        for _ in range(self._config.attempts):
            reply = self._reply(prompt, self._config.max_tokens)
            if verdict := _verdict(reply, limits):
                self._cache.mkdir(parents=True, exist_ok=True)
                scratch = path.with_suffix(f".{uuid.uuid4().hex}")
                scratch.write_text(reply, encoding="utf-8")
                scratch.replace(path)
                return verdict
        raise _UnusableError

    def _reply(self, prompt: str, max_tokens: int) -> str:
        import openai

        options: dict[str, Any] = {"temperature": 0.1, "max_tokens": max_tokens}
        if self._config.reasoning:
            options = {"max_completion_tokens": max_tokens + _THINKING_TOKENS}
        try:
            response = self._client.chat.completions.create(
                model=self._config.model,
                messages=[{"role": "user", "content": prompt}],
                **options,
            )
        except openai.APIError as error:
            if error.param in ("temperature", "max_tokens"):
                raise TaskError(
                    f"the judge refuses {error.param}; for a reasoning model, set "
                    "eval.judge.reasoning=true"
                ) from error
            raise TaskError(
                f"the judge at {self._config.url} failed ({error}); check eval.judge and "
                f"${self._config.api_key_env}, then run again: generations are kept"
            ) from error
        choices = getattr(response, "choices", None)
        return (choices[0].message.content or "") if choices else ""


def _verdict(reply: str, limits: Limits) -> dict[str, int] | None:
    """The last JSON object of a reply, if it has every number within its limits."""
    try:
        verdict = json.loads(re.findall(r"\{[^{}]*\}", reply)[-1])
    except (IndexError, json.JSONDecodeError):
        return None
    if all(verdict.get(name) in range(low, high + 1) for name, (low, high) in limits.items()):
        return {name: int(verdict[name]) for name in limits}
    return None
