"""When a tracer's Centiloid equation applies to a scan."""

from petvit.scans.tracers import PROTOCOLS

_LEEWAY_MINUTES = 10


def why_no_centiloid(tracer: str, assumed: bool, minutes: tuple[float, float] | None) -> str:
    """Why the equation does not apply, or an empty string if it does.

    Each tracer has its own equation, which holds for its usual window since SUVR rises with time.
    `minutes` are the start and end of the frames used, after injection, if they are known.
    """
    if assumed:
        return "the tracer was assumed, and each has its own equation"
    low, high = PROTOCOLS[tracer].window
    if minutes and not low - _LEEWAY_MINUTES <= sum(minutes) / 2 <= high + _LEEWAY_MINUTES:
        return (
            f"the frames lie too far from {low:g} to {high:g} minutes after injection, for which "
            f"the equation of {tracer} holds"
        )
    return ""
