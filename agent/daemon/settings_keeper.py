"""The settings in use: the file's if it is good, and else the last that were."""

from pathlib import Path

from agent.core.errors import SettingsError
from agent.core.settings import Settings
from agent.host.config import load_settings, require_supported_cgroups
from agent.host.paths import Paths
from agent.host.store.saved import Store
from agent.system.events import Kind, log


class SettingsKeeper:
    def __init__(self, paths: Paths, config: Path | None, store: Store) -> None:
        self._paths, self._config, self._store = paths, config, store
        self.current = Settings()
        self.problem = ""  # why `current` is not what the file says

    def load_at_start(self, of_drain: Settings | None) -> None:
        """Raise SettingsError if the agent cannot run. An unfinished drain gives `of_drain`."""
        last_good = self._store.load_settings()
        try:
            self.current = load_settings(self._paths, self._config)
        except SettingsError as error:
            self._fall_back(last_good or of_drain, error)
        try:
            require_supported_cgroups(self._paths, self.current)
        except SettingsError as error:
            self._fall_back(of_drain, error)  # the file asks for a refusal, but a drain must end
        if not self.problem:
            self._store.save_settings(self.current)

    def reload(self) -> bool:
        """Read the file again, and return whether it was good."""
        try:
            settings = load_settings(self._paths, self._config)
            require_supported_cgroups(self._paths, settings)
        except SettingsError as error:
            self.problem = str(error)
            log.error(f"Keeping the old settings. {error}", kind=Kind.SETTINGS_INVALID)
            return False
        self.current, self.problem = settings, ""
        self._store.save_settings(settings)
        return True

    def _fall_back(self, settings: Settings | None, error: SettingsError) -> None:
        if not settings:
            raise error
        self.current, self.problem = settings, str(error)
        log.error(f"Using the last good settings. {error}", kind=Kind.SETTINGS_INVALID)
