"""What the agent knows of etcd."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EtcdSettings:
    """How the member on this host is configured."""

    name: str
    url: str
    peer_urls: tuple[str, ...] = ()  # guesses, for learning the members while this one is down
    authority: str = ""  # these three are paths
    certificate: str = ""
    key: str = ""


@dataclass(frozen=True)
class EtcdMember:
    name: str
    is_local: bool
    votes: bool
    problem: str = ""  # empty if it is healthy
