"""How a stage's weights and tokens divide among processes. Imports without torch."""

import math
from dataclasses import dataclass

from ablate.model.config import ModelConfig
from ablate.train.config import Runtime, StageConfig
from ablate_base.errors import require


@dataclass(frozen=True)
class Layout:
    processes: int
    shards: int
    """Processes that share one copy of the weights and the optimiser's state."""
    context: int
    """Processes that share each row."""
    rows_per_pass: int
    """Rows that one such group takes through the model at once."""

    def pass_tokens(self, length: int) -> int:
        """Of one process."""
        return self.rows_per_pass * length // self.context

    def passes(self, rows: range, rank: int) -> list[range]:
        """This rank's rows of a step. All ranks make as many passes, so some may be empty."""
        groups = self.processes // self.context
        mine = rows[rank // self.context :: groups]
        starts = range(0, math.ceil(len(rows) / groups), self.rows_per_pass)
        return [mine[start : start + self.rows_per_pass] for start in starts]


def plan_layout(model: ModelConfig, stage: StageConfig, runtime: Runtime) -> Layout:
    processes = runtime.processes
    shards = runtime.shards or processes
    require(
        processes % shards == 0,
        f"runtime.shards ({shards}) must divide the {processes} processes of a job",
    )
    common = math.gcd(processes, model.heads, stage.length)
    degrees = [degree for degree in range(1, common + 1) if common % degree == 0]
    context = runtime.context_parallel or next(
        (
            degree
            for degree in degrees
            if stage.length <= degree * runtime.micro_batch_tokens
            and processes <= degree * stage.rows_per_step
        ),
        common,
    )
    require(
        context in degrees,
        f"runtime.context_parallel ({context}) must divide the processes ({processes}), the heads "
        f"({model.heads}) and the length ({stage.length}); choose from {degrees}",
    )
    rows = max(1, context * runtime.micro_batch_tokens // stage.length)
    return Layout(
        processes, shards, context, min(rows, math.ceil(stage.rows_per_step * context / processes))
    )
