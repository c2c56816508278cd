"""Logging outside a job. Inside one, Hydra's `job_logging` takes over."""

import logging


def log_to_terminal() -> None:
    logging.basicConfig(
        format="%(asctime)s %(message)s", datefmt="%H:%M:%S", level="WARNING", force=True
    )
    for package in ("ablate", "evals", "analysis"):
        logging.getLogger(package).setLevel("INFO")
