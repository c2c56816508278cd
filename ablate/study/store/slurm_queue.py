"""Which jobs Slurm still holds. It asks squeue, since many clusters have no sacct."""

import logging
import subprocess

log = logging.getLogger(__name__)


def ask_slurm(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout


def queued_jobs(user: str) -> dict[str, str | None] | None:
    """Pending and running jobs, each with why it waits. None if Slurm does not answer."""
    try:
        lines = ask_slurm("squeue", "--noheader", "--array", "--format=%i %r", f"--user={user}")
    except FileNotFoundError:  # A copy of the root, far from the cluster.
        return {}
    except subprocess.SubprocessError as error:
        log.warning("squeue failed (%s), so submitted jobs are taken to be queued", error)
        return None
    rows = (line.partition(" ") for line in lines.splitlines())
    return {job: None if reason == "None" else reason for job, _, reason in rows}
