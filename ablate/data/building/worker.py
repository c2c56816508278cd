"""A process that does parts. It imports neither torch nor transformers."""

import signal

from ablate.data.building.parts import Part
from ablate.data.encoder import Encoder

_encoders: list[Encoder] = []


def start(encoder: Encoder) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Its job hears of Ctrl-C, and ends it.
    _encoders.append(encoder)


def run(part: Part) -> None:
    part.run(_encoders[0])
