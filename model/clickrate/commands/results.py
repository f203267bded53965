"""`clickrate results`: how each version did, from a served log."""

from pathlib import Path

from clickrate.errors import DataError
from clickrate.joins.matching import window_seconds
from clickrate.served.files import is_served_log
from clickrate.served.reader import join_served
from clickrate.served.results import Results, VersionResults, results_of

_HEADINGS = ("Version", "Rows", "Clicks", "Click rate", "Log loss", "AUC", "Predicted/observed", "Delay: median", "p99")


def print_results(served: Path, window: str | None, as_json: bool) -> None:
    seconds = window_seconds(window)
    if served.is_dir() and not is_served_log(served) and any(served.iterdir()):
        raise DataError(f"{served} holds no served log; give the folder that `clickrate serve --log-dir` writes")
    joined = join_served(served, seconds, with_values=False)
    joined.refuse_clicks_without_shown()
    results = results_of(joined)
    print(results.model_dump_json(indent=2) if as_json else _in_words(results, seconds))


def _in_words(results: Results, window_seconds: float) -> str:
    paragraphs = [results.counts.in_words(window_seconds)]
    if results.versions:
        table = [_HEADINGS, *map(_cells, results.versions.values())]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ("  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]) for name, *rest in table)
        paragraphs.append("\n".join(lines))
    if results.counts.late_clicks > results.clicks / 10:
        paragraphs.append("Many clicks were late, so these click rates are too low. Lengthen --window.")
    for trial in results.canaries:
        arms = (
            f"  {role} {arm.version}: {arm.clicks:,} clicks on {arm.rows:,} rows, from {arm.keys:,} keys"
            for role, arm in (("live  ", trial.live), ("canary", trial.canary))
        )
        loss = [f"  Its log loss differs by {trial.log_loss}."] if trial.log_loss else []
        paragraphs.append("\n".join(["While both served:", *arms, f"  {trial.verdict}", *loss]))
    return "\n\n".join(paragraphs)


def _cells(own: VersionResults) -> tuple[str, ...]:
    figures = (own.click_rate, own.log_loss, own.auc, own.calibration)
    delays = own.click_delay_seconds
    return (
        own.version,
        f"{own.rows:,}",
        f"{own.clicks:,}",
        *("-" if figure is None else f"{figure:.4f}" for figure in figures),
        *((f"{delays.median:.1f}s", f"{delays.p99:.1f}s") if delays else ("-", "-")),
    )
