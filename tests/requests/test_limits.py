from clickrate.field_kinds import MAX_LIST_LENGTH
from clickrate.requests import limits
from support import ROOT


def test_the_manual_states_the_limits_that_hold():
    manual = (ROOT / "docs/api.md").read_text()
    rows = [
        f"| Body, also after decompression | {limits.DEFAULT_MAX_BODY_MIB:g} MiB |",
        f"| Impressions in a request | {limits.DEFAULT_MAX_IMPRESSIONS:,} |",
        f"| One impression, or the context | {limits.MAX_ROW_BYTES / limits.MIB:g} MiB |",
        f"| Members of a list | {MAX_LIST_LENGTH:,} |",
        f"| Values in a request | {limits.MAX_VALUES / 1e6:g} million, in {limits.MAX_CONTAINERS:,} lists",
        f"| Headers | About {limits.MAX_HEADER_BYTES / 1024:g} KiB |",
        f"| Nesting | {limits.MAX_DEPTH} levels |",
    ]

    assert [row for row in rows if row not in manual] == []
