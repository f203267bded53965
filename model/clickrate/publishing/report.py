"""A version's report: one HTML page that needs nothing else."""

import io
import warnings
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from clickrate.discovery.describe import schema_rows
from clickrate.kernels.compiling import Array
from clickrate.metrics import Figures, reliability
from clickrate.nn.pnn import WholeModel
from clickrate.publishing.attribution import attribution, combination_importance
from clickrate.training.trained_model import TrainedModel

_ATTRIBUTION_CELLS = 10_000  # rows times fields
_TOP_FIELDS = 20
_PLOT_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a field named $x$ is not a formula
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_CSS = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff;
  max-width: 68rem; margin: 2rem auto; padding: 0 1rem }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(19rem, 1fr)); gap: 0 1.5rem }
svg { width: 100%; height: auto }
h2 { font-size: 1.1rem; margin: 1.6rem 0 .2rem }
p { color: #566; margin: .2rem 0 .5rem }
table { border-collapse: collapse }
th, td { text-align: left; padding: .2rem 1.4rem .2rem 0; border-bottom: 1px solid #dde; overflow-wrap: anywhere }
"""


def write_report(trained: TrainedModel, model: WholeModel, version: str, path: Path) -> None:
    record = trained.record
    # They would be a third of a learner's turn, and change little in one.
    plots = f"<p>It continues {escape(str(record.continues))} by one turn of a learner, which draws no plots.</p>"
    plots = plots if trained.is_turn else _plots(trained, model)
    position = ""
    if record.position and record.validation_without_position:
        position = (
            "<h2>Without position</h2><p>The figures above count each row's slot, which ranking does not know. "
            f"These put every row in the average slot.</p>{_figures(record.validation_without_position)}"
            f"<p>{escape(str(record.position))}</p>"
        )
    options = ", ".join(f"{key} = {value}" for key, value in record.options.items() if value is not None)
    refitted = " It then learned from the validation rows too." if record.refitted else ""
    path.write_text(
        f"""<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>clickrate {escape(version)}</title><style>{_CSS}</style><h1>Version {escape(version)}</h1>
<p>Trained on {record.rows:,} rows, and measured at epoch {record.best_epoch:.1f} on validation rows
({escape(record.held_out)}).
Always predicting the base rate gives a log loss of {record.base_log_loss:.4f}.{refitted}</p>
{_figures(record.validation)}{position}
{plots}
<h2>Schema</h2>{_table(schema_rows(trained.schema, {}))}
<h2>Options</h2><p>{escape(options)}</p></html>
""",
        encoding="utf-8",
    )


def _figures(figures: Figures) -> str:
    known = {key.replace("_", " "): value for key, value in figures if value is not None}
    return _table([known, [f"{value:,}" if isinstance(value, int) else f"{value:.4f}" for value in known.values()]])


def _plots(trained: TrainedModel, model: WholeModel) -> str:
    evidence, slots = trained.evidence, trained.schema.slots
    rows = np.random.default_rng(0).permutation(len(evidence.scored.labels))[: _ATTRIBUTION_CELLS // len(slots)]
    encoded = trained.state.encoder.encode(evidence.cells.take(rows))
    importance, pairs = attribution(model, encoded)
    combinations = _combinations(
        trained.state.encoder.combinations.names(trained.schema), combination_importance(model, encoded)
    )
    top = np.argsort(-importance)[:_TOP_FIELDS]
    names = [_label(slots[slot]) for slot in top]
    with matplotlib.rc_context(_PLOT_STYLE), warnings.catch_warnings(action="ignore"):  # the browser has the glyphs
        quality = [
            _section("Loss", "Training loss includes masking and any down-sampling.", _loss(trained)),
            _section(
                "ROC",
                "On the validation rows.",
                _roc(evidence.scored.logits, evidence.scored.labels, evidence.scored.weights),
            ),
            _section(
                "Reliability",
                "Ten equally filled bins of score.",
                _reliability(*reliability(evidence.scored.logits, evidence.scored.labels, evidence.scored.weights)[1:]),
            ),
        ]
        fields = [
            _section(
                "Field importance",
                "How far the logit moves when a field gets another row's value.",
                _importance(names, importance[top]),
            ),
            _section(
                "Field pairs",
                "How far one field changes the other's effect on the logit.",
                _pairs(names, pairs[np.ix_(top, top)]),
            ),
        ]
    return "".join(f'<div class="plots">{"".join(sections)}</div>' for sections in (quality, fields)) + combinations


def _combinations(names: list[str], importance: Array) -> str:
    rows = [(names[each], f"{importance[each]:.3f}") for each in np.argsort(-importance)]
    table = _table([("fields", "mean change of the logit"), *rows])
    caption = "<p>Their values have click rates of their own, which count apart from the fields above.</p>"
    return f"<h2>Combinations</h2>{caption}{table}" if names else ""


def _label(name: str) -> str:
    text = "".join(character if character.isprintable() else " " for character in name)
    return text if len(text) <= 24 else f"{text[:23]}…"


def _table(rows: Sequence[Iterable[str]]) -> str:
    lines = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for row, tag in zip(rows, ["th", *["td"] * (len(rows) - 1)], strict=True)
    )
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _section(title: str, caption: str, figure: Figure) -> str:
    out = io.StringIO()
    figure.savefig(out, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    svg = out.getvalue()
    return f"<section><h2>{title}</h2><p>{escape(caption)}</p>{svg[svg.index('<svg') :]}</section>"


def _axes(
    size: tuple[float, float] = (3.6, 3.0), margins: tuple[float, float] = (0.18, 0.16), **labels: Any
) -> tuple[Figure, Any]:
    figure = Figure(size)
    left, bottom = margins
    return figure, figure.add_axes((left, bottom, 0.97 - left, 0.97 - bottom), **labels)


def _loss(trained: TrainedModel) -> Figure:
    figure, axes = _axes(xlabel="epoch", ylabel="log loss")
    epochs, train, valid = zip(
        *((point.epoch, point.train_loss, point.valid_loss) for point in trained.record.curve), strict=True
    )
    axes.plot(epochs, train, ".-", label="training")
    axes.plot(epochs, valid, ".-", label="validation")
    axes.axvline(trained.record.best_epoch, color="grey", linestyle=":", label="kept")
    axes.legend(frameon=False)
    return figure


def _roc(logits: Array, labels: Array, weights: Array) -> Figure:
    figure, axes = _axes(xlabel="false positive rate", ylabel="true positive rate")
    order, points = np.argsort(-logits), np.linspace(0, len(logits), 300).astype(int)
    false, true = (np.append(0, np.cumsum((weights * (labels == label))[order]))[points] for label in (0, 1))
    axes.plot([0, 1], [0, 1], ":", color="grey")
    if false[-1] and true[-1]:
        axes.plot(false / false[-1], true / true[-1])
    return figure


def _reliability(predicted: Array, observed: Array) -> Figure:
    figure, axes = _axes(xlabel="mean score", ylabel="click rate")
    top = max(predicted.max(), observed.max())
    axes.plot([0, top], [0, top], ":", color="grey")
    axes.plot(predicted, observed, "o-")
    return figure


def _importance(names: list[str], importance: Array) -> Figure:
    figure, axes = _axes((5.4, 4.8), (0.3, 0.1), xlabel="mean change of the logit")
    axes.barh(range(len(names)), importance, tick_label=names)
    axes.invert_yaxis()
    return figure


def _pairs(names: list[str], strength: Array) -> Figure:
    figure, axes = _axes((5.4, 4.8), (0.28, 0.3))
    figure.colorbar(axes.pcolormesh(np.arange(len(names)), np.arange(len(names)), strength, cmap="Blues", vmin=0))
    axes.set_xticks(range(len(names)), names, rotation=90)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    return figure
