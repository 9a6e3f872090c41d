"""Read the settings file."""

from pathlib import Path

from agent.core.errors import InputError, SettingsError
from agent.core.settings import MAX_BYTES, Settings, parse_settings
from agent.host.paths import Paths
from agent.host.systemd.cgroups import cgroup_version


def load_settings(paths: Paths, given: Path | None) -> Settings:
    """A missing default file gives the defaults. A missing file named by --config is an error."""
    file = given or paths.etc / "config.yaml"
    try:
        with file.open("rb") as stream:
            return parse_settings(stream.read(MAX_BYTES + 1))
    except OSError as error:
        if given is None and isinstance(error, FileNotFoundError):
            return Settings()
        raise SettingsError(f"{file}: {error.strerror}", "Check its path and mode.") from error
    except InputError as error:
        raise SettingsError(f"{file}: {error.message}", error.hint) from error


def require_supported_cgroups(paths: Paths, settings: Settings) -> None:
    if settings.fail_cgroup_v1 and cgroup_version(paths) == 1:
        hint = "Migrate to v2 as 'nodegrace check' explains, or set failCgroupV1 to false."
        raise SettingsError("failCgroupV1 is true, and this host uses cgroup v1", hint)
