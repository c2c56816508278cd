import json
from itertools import count

import pytest

from ablate.data.building.build import build_in_turn
from ablate.data.config import Source
from ablate.data.corpus.files import data_files
from ablate.data.store import TokenStore
from tests.reference import byte_tokenizer


class Built(TokenStore):
    def documents(self, side=None):
        """The tokens of each, on the side `trained` or `held_out` if one is named."""
        return [
            self.read(start, start + length)[0].tolist()
            for each in self.entries()
            for chosen in [getattr(each, side) if side else each.trained | each.held_out]
            for start, length in zip(each.starts[chosen], each.lengths[chosen], strict=True)
        ]

    def texts(self, side=None):
        return [
            byte_tokenizer().decode(each).removesuffix("<eos>") for each in self.documents(side)
        ]


@pytest.fixture
def built(tmp_path, monkeypatch):
    """The store of some files or texts, made in many small parts."""
    monkeypatch.setattr("ablate.data.corpus.parts.PART_BYTES", 4000)
    numbers = count()

    def store(origin=None, tokenizer=None, **options):
        folder = tmp_path / f"store-{next(numbers)}"
        if isinstance(origin, list):
            lines = "\n".join(json.dumps({"text": text}) for text in origin)
            (origin := folder.with_suffix(".jsonl")).write_text(lines)
        source = Source((str(origin),) if origin else (), **{"validation_share": 0, **options})
        build_in_turn(folder, source, (tokenizer or byte_tokenizer()).encoder)
        return Built(folder, [file.path for file in data_files(source)] if origin else [])

    return store
