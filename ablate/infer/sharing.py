"""Find the prompts that start alike, so that their common part is prefilled once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_SHORTEST_SHARED_PREFIX = 16


@dataclass
class Group:
    members: list[int]
    shared: int
    """Tokens common to all members, short of any member's last. 0 for a group of one."""


def group_by_prefix(prompts: Sequence[Sequence[int]]) -> list[Group]:
    groups: list[Group] = []
    for index in sorted(range(len(prompts)), key=lambda i: np.asarray(prompts[i], ">u4").tobytes()):
        if groups:
            group = groups[-1]
            shared = _common_prefix(prompts[group.members[-1]], prompts[index])
            shared = min(shared, group.shared or shared)
            size = len(group.members)
            is_worthwhile = shared >= max(_SHORTEST_SHARED_PREFIX, len(prompts[index]) // 8)
            if is_worthwhile and size * shared > (size - 1) * group.shared:
                group.members.append(index)
                group.shared = shared
                continue
        groups.append(Group([index], 0))
    return groups


def _common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    limit = min(len(first), len(second)) - 1
    differences = np.flatnonzero(np.asarray(first[:limit]) != np.asarray(second[:limit]))
    return int(differences[0]) if len(differences) else limit
