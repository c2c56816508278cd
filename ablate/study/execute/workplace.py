"""What a running stage has to hand."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ablate.data.tokenizer import Tokenizer
from ablate.model.folders import WEIGHTS_FILE
from ablate.study.inputs.corpora import Vocabulary
from ablate.study.plan.stages.weights import Given, ModelStage
from ablate.study.store.keys import content_digest, stamp_of
from ablate.study.store.locks import locked
from ablate.study.store.root import RunRoot, set_aside
from ablate.train.config import Runtime
from ablate.train.world import World
from ablate_base.errors import DamagedError
from ablate_base.files import Json, atomically, remove_partial


@dataclass(frozen=True)
class Workplace:
    root: RunRoot
    runtime: Runtime
    world: World
    label: str
    """Names the run in progress lines."""
    on_step: Callable[[Json], None]
    should_stop: Callable[[], bool]

    def until_stopped[T](self, things: Iterable[T]) -> Iterator[T]:
        for thing in things:
            yield thing
            if self.should_stop():
                raise KeyboardInterrupt


def verify_weights(stage: ModelStage, root: RunRoot) -> None:
    """Call it once the weights are in memory, and before anything is stored from them."""
    if isinstance(stage, Given):
        stage.outside.verify()
    elif (
        content_digest(path := stage.folder(root) / WEIGHTS_FILE)
        != root.result(stage.id)["weights"]
    ):
        set_aside(path.parent)
        set_aside(root.product(stage.id))
        raise DamagedError(f"{path} is damaged, and was set aside; run again to train it again")


def stored_tokenizer(vocabulary: Vocabulary, root: RunRoot) -> Tokenizer:
    """The data root's copy, which is made on first use, so that later jobs need no hub."""
    folder = root.tokenizer(vocabulary.key)
    with suppress(DamagedError, FileNotFoundError):
        return _loaded(folder, stamp_of(folder))
    with locked(folder.with_name(f".{folder.name}.lock")):
        with suppress(DamagedError, FileNotFoundError):  # Another command may have stored it.
            return _loaded(folder, stamp_of(folder))
        tokenizer = vocabulary.load()
        set_aside(folder)
        remove_partial(folder.parent, folder.name)
        with atomically(folder) as scratch:
            tokenizer.save(scratch)
        return _loaded(folder, stamp_of(folder))


@cache
def _loaded(folder: Path, _: object) -> Tokenizer:
    return Tokenizer.from_folder(folder)
