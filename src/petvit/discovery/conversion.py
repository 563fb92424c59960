"""Whether someone with MCI went on to Alzheimer's dementia within a horizon."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from petvit.defaults import HORIZON_MONTHS, TOLERANCE_MONTHS
from petvit.discovery.diagnoses import AD, CN, MCI, OTHER_DEMENTIA

DAYS_A_MONTH = 365.25 / 12
OTHER_CAUSE = "the dementia was put down to another cause"
_STAGE = {CN: 0, MCI: 1, AD: 2, OTHER_DEMENTIA: 2}


@dataclass(frozen=True)
class Rule:
    horizon: float = HORIZON_MONTHS
    tolerance: float = TOLERANCE_MONTHS
    keep_reverters: bool = False


@dataclass(frozen=True)
class FollowUp:
    label: str  # empty if the person is left out
    reason: str
    months_to_conversion: float | None
    months_followed: float


def course(visits: Iterable[tuple[float, str]], rule: Rule) -> FollowUp:
    """Decide whether someone who had MCI at a scan converted.

    Each of the `visits` is the months since that scan, and the diagnosis then.
    """
    after = sorted(visit for visit in visits if visit[0] > 0)
    limit, enough = rule.horizon + rule.tolerance, rule.horizon - rule.tolerance
    within = [diagnosis for months, diagnosis in after if months <= limit]
    converted = next((months for months, diagnosis in after if diagnosis == AD), None)
    followed, label, reason = after[-1][0] if after else 0, "", ""
    if not rule.keep_reverters and any(_STAGE[b] < _STAGE[a] for a, b in pairwise([MCI, *within])):
        reason = f"the diagnosis went back to a milder one by month {limit:g}"
    elif OTHER_DEMENTIA in within:
        reason = OTHER_CAUSE
    elif AD in within:
        label = "MCI-c"
    elif any(months >= enough and diagnosis == MCI for months, diagnosis in after):
        label = "MCI-s"
    elif followed < enough:
        reason = f"follow-up ends before month {enough:g}"
    else:
        reason = (
            f"no visit from month {enough:g} on shows MCI, and none by month {limit:g} dementia"
        )
    return FollowUp(label, reason, converted, followed)
