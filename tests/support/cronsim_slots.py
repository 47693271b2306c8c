"""Reads a JSON list of [expression, zone, start, count], and prints the slots that cronsim gives for each."""

import json
import sys
from datetime import datetime, timedelta, timezone
from itertools import islice
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError


def is_stray(expression: str, slot: datetime) -> bool:
    """Tells whether the clocks skip this time, and show one in its place that the expression does not match."""
    shown = slot.astimezone(timezone.utc).astimezone(slot.tzinfo).replace(tzinfo=None)
    if shown == slot.replace(tzinfo=None):
        return False
    return next(CronSim(expression, shown - timedelta(seconds=1))) != shown


def slots(expression: str, zone: str, start: str, count: int) -> list[str]:
    after = datetime.fromisoformat(start)
    try:
        found = CronSim(expression, after.astimezone(ZoneInfo(zone)))
    except CronSimError:
        return []
    # Where a day starts at 01:00, cronsim gives its midnight for `* */4 * * 0`, which has no slot at 01:00.
    in_utc = (slot.astimezone(timezone.utc) for slot in found if not is_stray(expression, slot))
    # From within a repeated hour, cronsim also gives the fixed times of that hour's first reading.
    later = (slot for slot in in_utc if slot > after)
    return [slot.strftime("%Y-%m-%dT%H:%M:%SZ") for slot in islice(later, count)]


json.dump([slots(*case) for case in json.load(sys.stdin)], sys.stdout)
