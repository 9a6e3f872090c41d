"""What a request that can wait is waiting for."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from agent.core.text import some_of


@dataclass(frozen=True)
class Obstacle:
    kind: str  # a summary shortens the list of each kind, but leaves no kind out
    what: str  # worded to follow "waiting for"
    remedy: str = ""  # whole sentences


def summarise(obstacles: Iterable[Obstacle]) -> str:
    by_kind = defaultdict(list)
    for obstacle in obstacles:
        by_kind[obstacle.kind].append(obstacle.what)
    return ", ".join(map(some_of, by_kind.values()))


def remedies(obstacles: Iterable[Obstacle]) -> list[str]:
    """One remedy for each kind: that of its first obstacle."""
    by_kind: dict[str, str] = {}
    for obstacle in obstacles:
        by_kind.setdefault(obstacle.kind, obstacle.remedy)
    return list(dict.fromkeys(filter(None, by_kind.values())))


def with_remedies(sentence: str, obstacles: Iterable[Obstacle]) -> str:
    return f"{sentence}. {said}" if (said := " ".join(remedies(obstacles))) else sentence


def no_answer(problem: str = "") -> Obstacle:
    what = f"an answer ({problem})" if problem else "the API server"
    return Obstacle("answer", what, "Run 'nodegrace check' to see what cannot be reached.")
