"""A fault that grows a little each day passes every single comparison, so a version also keeps those before it."""

from clickrate.versions.manifest import EarlierLog, LogProfile, Manifest

_REMEMBERED = 7
_RATE_FACTOR, _MORE_MISSING = 2, 0.45
_ENOUGH_CLICKS = 200


def lineage(live: Manifest) -> list[EarlierLog]:
    """Oldest first, up to the live version's own. It starts anew at a version that the gate held back."""
    profile, earlier = live.training.profile, live.release.lineage if live.release else []
    if not profile:
        return []
    missing = {name: field.missing for name, field in profile.fields.items() if field.missing}
    own = EarlierLog(
        version=live.version, rows=profile.rows, clicks=profile.clicks, click_rate=profile.click_rate, missing=missing
    )
    return [*earlier, own][-_REMEMBERED:]


def crept_fault(profile: LogProfile, live: Manifest, unchecked: set[str]) -> str | None:
    for earlier in lineage(live)[:-1]:
        ratio = profile.click_rate / earlier.click_rate
        if min(earlier.clicks, profile.clicks) >= _ENOUGH_CLICKS and max(ratio, 1 / ratio) > _RATE_FACTOR:
            return (
                f"its click rate is {profile.click_rate:.2%}, and has moved step by step from the "
                f"{earlier.click_rate:.2%} of {earlier.version}"
            )
        for name, field in profile.fields.items():
            if field.missing > (before := earlier.missing.get(name, 0)) + _MORE_MISSING and name not in unchecked:
                return (
                    f"{name} is missing in {field.missing:.0%} of the rows, up from {before:.0%} in {earlier.version}"
                )
    return None
