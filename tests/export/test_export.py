import re
from html.parser import HTMLParser

import numpy as np
import onnx
import pyarrow as pa
import pytest

from clickrate import PNNClassifier, Scorer
from clickrate.errors import TrainingError, VersionError
from clickrate.export.graphs import Folded
from clickrate.synthetic import ad_log
from support import SMALL, agree, listing, logit, mixed_log, train, write

LOG, TEST = mixed_log(1500), mixed_log(40, seed=1)


@pytest.mark.parametrize(
    "options",
    [
        {"product": "inner", "batch_norm": True, "dropout": 0.2, "activation": "tanh",
         "context": "user_id,interests,device,when,ad_id,topic,slot,session"},
        {"product": "inner", "numbers": "minmax", "residual": True},
        {"product": "factorized", "rank": 2},
        {"product": "outer", "hidden_units": (8,)},
        {"product": "inner+outer", "embedding_dim": 17},
        {"product": "factorized+outer"},
        *({"product": "kernel", "kernel": form} for form in ("matrix", "diagonal", "scalar")),
        {"product": "pin"},
        {"product": "none", "pretrain_epochs": 1},
    ],
    ids=lambda options: "-".join(map(str, list(options.values())[:2])),
)  # fmt: skip
def test_every_architecture_is_published_and_scores_alike_on_both_backends(options, tmp_path):
    model = PNNClassifier(**SMALL | {"context": "device", "epochs": 1} | options).fit(LOG)

    model.save(tmp_path)

    for backend in ("onnx", "torchscript"):
        scorer = Scorer(tmp_path, backend)
        assert agree(scorer.predict(TEST), model.predict_proba(TEST)[:, 1])
        assert agree(scorer.predict(TEST.slice(0, 1)), model.predict_proba(TEST)[:1, 1])


@pytest.mark.parametrize("shared", [21, 36], ids=["pairs-apart", "one-matrix"])
def test_a_wide_model_folds_exactly(tmp_path, shared):
    rng = np.random.default_rng(0)
    table = pa.table({"click": rng.integers(2, size=500)} | {f"f{n}": rng.integers(9, size=500) for n in range(41)})
    train(
        tmp_path / "m",
        write(tmp_path / "log.csv", table),
        context=[f"f{n}" for n in range(shared)],
        embedding_l2=0,
        learning_rate=0.02,
    )
    scorer, rows = Scorer(tmp_path / "m"), table.slice(0, 300).to_pylist()
    context = {f"f{n}": rows[0][f"f{n}"] for n in range(shared)}

    assert agree(scorer.predict([row | context for row in rows]), [scorer.predict([row | context])[0] for row in rows])


def test_a_graph_that_disagrees_with_torch_is_not_published(own_models, new_rows, monkeypatch):
    before, forward = listing(own_models), Folded.forward
    monkeypatch.setattr(Folded, "forward", lambda self, items, context: forward(self, items, context) + 0.001)

    with pytest.raises(TrainingError, match="disagrees with torch"):
        train(own_models, new_rows)
    assert listing(own_models) == before


def test_the_whole_graph_is_standard_onnx_and_no_file_holds_a_path_of_the_trainer(models):
    folder = Scorer(models).folder

    onnx.checker.check_model(folder / "model.onnx")

    assert not [path.name for path in folder.iterdir() if b"site-packages" in path.read_bytes()]


def test_the_manifest_records_inputs_options_and_figures_and_copies_no_row(models, log_file):
    manifest = Scorer(models).manifest
    rows = {(row["user_id"], row["ad_id"], row["price"]) for row in mixed_log(6000).to_pylist() if row["price"]}

    assert [(file.name, file.bytes) for file in manifest.training.inputs] == [(str(log_file), log_file.stat().st_size)]
    assert manifest.training.options["embedding_dim"] == 4 and manifest.training.validation.rows == 600
    assert not rows & {(sample["user_id"], sample["ad_id"], sample["price"]) for sample in manifest.samples}


def test_names_stay_text_in_the_report_and_still_work_in_requests(tmp_path):
    names = ['<script>alert("x")</script>', "$a_b^c$ \\d", "</svg><img src=x>"]
    table = LOG.select(["click", "device", "slot", "price"]).rename_columns(["click", *names])
    folder = train(tmp_path / "models", write(tmp_path / "log.csv", table)).folder
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append

    parser.feed(page := (folder / "report.html").read_text())

    assert tags.count("svg") == 5 and not {"script", "img", "link"} & set(tags)
    assert set(names) <= set(texts) and not re.search(r'(src|href)="http', page)
    assert agree(Scorer(folder).predict(table.slice(0, 9).to_pylist()), Scorer(folder).predict(table.slice(0, 9)))


@pytest.fixture(scope="module")
def with_int8():
    return PNNClassifier(**SMALL | {"int8": True, "context": "user_id,interests", "hidden_units": (64, 32)}).fit(
        ad_log(100_000)[0]
    )


def test_int8_is_close_to_fp32_and_a_score_depends_on_its_own_row_alone(with_int8, tmp_path):
    with_int8.save(tmp_path)
    exact, int8, rows = Scorer(tmp_path), Scorer(tmp_path, precision="int8"), ad_log(300, seed=1)[0].to_pylist()
    context = {name: rows[0][name] for name in ("user_id", "interests")}
    items = [{name: value for name, value in row.items() if name not in context} for row in rows]

    together = int8.predict([*rows, {"price": 1e30}])[:-1]

    assert 0 < abs(logit(together) - logit(exact.predict(rows))).mean() < 0.02
    assert len(set(together)) > 290
    assert agree(together, [int8.predict([row])[0] for row in rows])
    assert agree(int8.predict(items, context), [int8.predict([context | item])[0] for item in items])


@pytest.mark.parametrize(
    "options", [{"residual": True, "batch_norm": True}, {"product": "inner+outer", "activation": "tanh"}], ids=str
)
def test_other_architectures_quantise_too(options, tmp_path):
    PNNClassifier(**SMALL | options, int8=True).fit(ad_log(100_000)[0]).save(tmp_path)

    assert 0 < Scorer(tmp_path, precision="int8").manifest.int8.logit_error_p99 < 0.1


def test_int8_that_loses_too_much_is_left_out_and_the_version_is_published(with_int8, tmp_path, monkeypatch, caplog):
    with_int8.save(tmp_path / "int8-live")
    monkeypatch.setattr("clickrate.export.int8._MAX_WEIGHT", 1)

    first, second = with_int8.save(tmp_path / "empty"), with_int8.save(tmp_path / "int8-live")

    assert first.live and "int8 costs this model too much" in caplog.text
    assert agree(Scorer(first.folder).predict(ad_log(9)[0]), with_int8.predict_proba(ad_log(9)[0])[:, 1])
    with pytest.raises(VersionError, match="has no int8 graph"):
        Scorer(first.folder, precision="int8")
    assert not second.live and "servers with --precision int8 could not load it" in second.reason
