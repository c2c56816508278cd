"""Which jobs Slurm still holds. It asks squeue, since many clusters have no sacct."""

import logging
import subprocess

log = logging.getLogger(__name__)


def queued_jobs(user: str) -> set[str] | None:
    """Pending and running jobs, with array tasks as 12_3. None if Slurm does not answer."""
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--user={user}"]
    try:
        return set(
            subprocess.run(
                command, capture_output=True, text=True, timeout=60, check=True
            ).stdout.split()
        )
    except FileNotFoundError:  # A copy of the root, far from the cluster.
        return set()
    except subprocess.SubprocessError as error:
        log.warning("squeue failed (%s), so submitted jobs are taken to be queued", error)
        return None
