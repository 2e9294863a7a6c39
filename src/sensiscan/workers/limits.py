"""The resource limits of worker processes."""

from dataclasses import asdict, dataclass

from sensiscan.errors import UsageError


@dataclass(frozen=True, slots=True)
class Limits:
    jobs: int | None = None
    """The number of workers; by default one for each CPU."""
    stall_seconds: float = 120
    """The timeout between two heartbeats. A task's total time is not limited."""
    memory_mb: int = 4096

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None and not value > 0:
                raise UsageError(f"--{name.replace('_', '-')} must be above 0, not {value}")


DEFAULT_LIMITS = Limits()
