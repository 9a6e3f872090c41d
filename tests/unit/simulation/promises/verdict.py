"""What a check says of each case to which it applies."""

from typing import NamedTuple


class Verdict(NamedTuple):
    failure: str = ""
    excuse: str = ""  # the fault that touched this case, so that it cannot be judged


def require(kept, failure, unless=""):
    """`unless` names an excuse. It counts only where the promise was not kept."""
    if kept:
        return Verdict()
    return Verdict(excuse=unless) if unless else Verdict(failure=str(failure))


def require_none_of(boxes, when, excuse_for):
    """Each container that is there needs an excuse of its own."""
    excuse, culprit = min(((excuse_for(box), box.handle.id) for box in boxes), default=("", ""))
    return require(not boxes, f"{culprit} still ran {when}", excuse)
