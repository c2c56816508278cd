"""A store under construction: which parts it needs, and how they become the store."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ablate.data.building.index import sampled_tokens, write_index
from ablate.data.building.parts import Part
from ablate.data.building.sampling import Round, Sampling
from ablate.data.config import Source
from ablate.data.corpus.files import IN_PLACE, data_files
from ablate.data.corpus.hub import Shard, list_shards, patiently
from ablate.data.corpus.parts import Span, divided
from ablate.data.encoder import Encoder
from ablate_base.errors import DamagedError
from ablate_base.files import move, read_record, remove, remove_partial, write_record


@dataclass(frozen=True)
class Build:
    folder: Path
    """It keeps the finished parts, so a later build goes on from them."""
    source: Source

    @cached_property
    def _origins(self) -> Sequence[list[Span] | Shard]:
        if not (hub := self.source.hub):
            return divided(data_files(self.source))
        listing = self.folder / "shards.json"  # All jobs, now and later, must read one commit.
        with suppress(DamagedError, FileNotFoundError):
            return [Shard(*shard) for shard in read_record(listing)["shards"]]
        shards = patiently(hub, lambda: list_shards(hub), is_first_contact=True)
        write_record(listing, {"shards": shards})
        return shards

    def rounds(self) -> Iterator[list[Part]]:
        """Finish each round's parts before asking for the next."""
        origins, wanted = self._origins, self.source.max_tokens
        if not wanted:
            yield [Part(self.folder, self.source, each, n) for n, each in enumerate(origins)]
            return
        sampling, tokens = Sampling.of(len(origins), bool(self.source.hub)), 0
        spans = [span for each in origins if isinstance(each, list) for span in each]
        # Few tokenizers give more than a token for a stored byte, and an id takes two or more.
        most = sum((span.stop - span.start) / (1 + (span.format in IN_PLACE)) for span in spans)
        ranks: Round | None = sampling.first_round(wanted / most if most else 0)
        while ranks:
            parts = [
                Part(self.folder, self.source, origins[n], n, sampling.groups[n], ranks)
                for n in sampling.parts_in(ranks)
            ]
            yield parts
            tokens += sum(sampled_tokens(part.ledger_file) for part in parts)
            ranks = sampling.next_round(ranks, tokens, wanted)

    def finish(self, store: Path) -> None:
        """Once every part is done, and nobody else is at work here."""
        ledgers = [part.ledger_file for parts in self.rounds() for part in parts]
        remove_partial(self.folder)
        write_index(self.folder, ledgers, self.source)
        move(self.folder, store)
        for ledger in ledgers:
            remove(store / ledger.name)


def build_in_turn(store: Path, source: Source, encoder: Encoder) -> None:
    build = Build(store.with_name(f"{store.name}.parts"), source)
    for parts in build.rounds():
        for part in parts:
            part.run(encoder)
    build.finish(store)
