"""The stages of learning from spooled rows: start, fit, calibrate, refit."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from clickrate import metrics
from clickrate.encoding.combination_counter import CombinationCounter
from clickrate.encoding.encoder import Encoded, Encoder
from clickrate.encoding.fitting import FittedVocabulary, fit_vocabulary
from clickrate.encoding.frame import frame_encoder
from clickrate.encoding.lookup import BUCKETS, FIRST_BUCKET_ROW, FIRST_ROW, KIND
from clickrate.errors import TrainingError
from clickrate.field_kinds import MINMAX_SLOT
from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid
from clickrate.nn.histories import emphasise_histories
from clickrate.nn.pnn import PNN, FactorizationMachine
from clickrate.options import Options
from clickrate.schema import Schema
from clickrate.training.checkpoint import Checkpoint
from clickrate.training.combinations import with_combinations
from clickrate.training.console import Console
from clickrate.training.continuing.continuation import Continuation
from clickrate.training.data.batches import BatchMaker, in_batches, shuffled_rows
from clickrate.training.data.exposure import NO_EXPOSURE, Exposure, InSlots
from clickrate.training.data.parsed_log import ParsedLog
from clickrate.training.data.split import HELD_OUT, TRAIN, Split, uniform
from clickrate.training.hyperparameters import Hyperparameters
from clickrate.training.loop import Progress, fit, steps
from clickrate.training.machine import Machine
from clickrate.training.position.exposed_rows import ExposedRows
from clickrate.training.position.slot_head import with_slot_head
from clickrate.training.step import Stepper, diverged
from clickrate.training.weights import Weights, dense_state, logits_of

_FRAME_ROWS, _LEVELLING_ROWS = 100_000, 50_000
_LARGE_ROW, _LEVELLING_DRAW = 10, -5
_INITIAL_SPREAD = 0.01
_PRETRAINING, _TRAINING, _REFITTING = range(3)  # each draws its own random numbers


class Stages:
    def __init__(
        self,
        parsed: ParsedLog,
        split: Split,
        schema: Schema,
        options: Options,
        machine: Machine,
        parent: Continuation | None,
        exposure: Exposure = NO_EXPOSURE,
    ) -> None:
        self.parsed, self.split, self.schema, self.options, self.machine = parsed, split, schema, options, machine
        self.hyperparameters = Hyperparameters.of(
            options, split.epoch_rows, len(schema.slots), machine.processes, split.distinct_rows
        )
        if parent:
            self.hyperparameters = parent.hyperparameters(self.hyperparameters, machine.processes)
        self.exposure, self._exposed = exposure, ExposedRows(parsed, split, exposure, options.logged_negatives)
        self.base_logit = self._exposed.base_logit
        self._parent = parent

        if parent:
            previous, counts = parent.excerpt.encoder, parent.excerpt.counts
        else:
            sample = parsed.spread(_FRAME_ROWS)
            previous, counts = (
                frame_encoder(schema, parsed.cells.take(sample[split.roles[sample] == TRAIN]), options),
                None,
            )
            previous = with_combinations(previous, parsed, split, options.combinations, machine)
        torch.manual_seed(options.seed)
        self._pnn = with_slot_head(PNN(schema, options, previous.combinations.width), schema)
        self._judge = copy.deepcopy(self._pnn).to(machine.device)
        self._counter = CombinationCounter(
            previous, len(schema.fields), counts, wide=parsed.is_report or exposure.column is not None
        )
        self.fitted = self._count(TRAIN, replace(previous, positions=exposure.positions))

    def fit(self, checkpoint: Checkpoint, console: Console) -> Progress:
        stops_early = self.options.early_stopping and not (self._parent and self._parent.is_one_pass)
        if self._parent:
            progress = Progress(self._parent.excerpt.weights.for_vocabulary(self.fitted))
            if stops_early:  # the new rows may have nothing to teach
                progress.best_score = self._validate(progress.best)[1]
        else:
            progress = Progress(self._fresh_weights(console))
        stepper = Stepper(self._pnn, progress.best, self.hyperparameters, self.options, self.machine)
        patience = self.options.patience if stops_early else None
        batches = self._training_batches(_TRAINING, self.hyperparameters.batch_size)
        return fit(
            stepper, self._steps(stepper, batches, _TRAINING), self._validate, progress, patience, checkpoint, console
        )

    def refit(self, weights: Weights, console: Console) -> Weights:
        """One pass over the held-out rows, mixed half and half with training rows so that those are not forgotten."""
        self.fitted = self._count(HELD_OUT, self.fitted.encoder)
        weights = weights.for_vocabulary(self.fitted)
        rows = self.split.visited(self.split.held_out[self.split.kept[self.split.held_out]])
        if not len(rows):
            return weights
        half = max(self.hyperparameters.batch_size // 2, 1)
        count = math.ceil(len(rows) / half)
        new = np.resize(np.random.default_rng(self.options.seed).permutation(rows), (count, half))
        old = self._training_batches(_REFITTING, max(self.hyperparameters.batch_size - half, 1))
        hyperparameters = replace(self.hyperparameters, averaged_steps=min(self.hyperparameters.averaged_steps, count))
        stepper = Stepper(self._pnn, weights, hyperparameters, self.options, self.machine)
        batches = (np.concatenate(pair) for pair in zip(new, old, strict=False))
        self._run_out(self._steps(stepper, batches, _REFITTING), "learning the held-out rows", count, console)
        return stepper.averaged()

    def training_sample(self, weights: Weights) -> InSlots:
        """Some training rows, on which the level of the scores is set."""
        if self.parsed.is_report:
            return self._report_sample(weights)
        sample = self.parsed.spread(_LEVELLING_ROWS)
        sample = sample[self.split.roles[sample] == TRAIN]
        logits = self._logits(weights, sample, None, counted=True)
        return self._exposed.scored(sample, logits)

    def _report_sample(self, weights: Weights) -> InSlots:
        """Drawn by their impressions. A large row is traffic that will come again, so it is scored as it will be."""
        shown, per_impression = self.parsed.weights, _LEVELLING_ROWS / self.split.class_weights.sum()
        chunks = self.split.rows_of(TRAIN, self.parsed)
        sample = np.concatenate(
            [rows[uniform(rows, _LEVELLING_DRAW) < shown[rows] * per_impression] for rows in chunks]
        )
        logits, large = np.empty(len(sample), np.float32), shown[sample] >= _LARGE_ROW
        for part, counted in ((large, False), (~large, True)):
            logits[part] = self._logits(weights, sample[part], None, counted)
        scored, chances = self._exposed.scored(sample, logits), np.minimum(shown[sample] * per_impression, 1)
        return replace(scored, weights=scored.weights / chances[scored.report_rows])

    def held_out_logits(self, weights: Weights, tally: Array | None = None, counted: bool = False) -> Array:
        return self._logits(weights, self.split.held_out, tally, counted)

    def validation(self, logits: Array, places: Array | None = None) -> InSlots:
        """From the `held_out_logits`; of all those rows, or of the ones at these places among them."""
        part = slice(None) if places is None else places
        return self._exposed.scored(self.split.held_out[part], logits[part])

    def _logits(self, weights: Weights, rows: Array, tally: Array | None, counted: bool) -> Array:
        """`counted`: the encoder has counted these rows, so their own fifth must be left out of the click rates."""

        def encoded(rows: Array) -> Iterator[Encoded]:
            for start in range(0, len(rows), self.hyperparameters.validated_at_once):
                chunk = rows[start : start + self.hyperparameters.validated_at_once]
                cells = self.parsed.cells.take(chunk)
                yield self._batch_maker().encode(cells, chunk) if counted else self.fitted.encoder.encode(cells, tally)

        self._judge.load_state_dict(weights.dense)
        own = rows[self.machine.share(len(rows))]
        logits = self.machine.from_all(torch.from_numpy(logits_of(self._judge, weights.table, encoded(own)))).numpy()
        if not np.isfinite(logits).all():
            raise diverged("some scores are not numbers")
        return logits

    def rescaled(self, weights: Weights, slope: float, shift: float) -> Weights:
        self._judge.load_state_dict(weights.dense)
        self._judge.rescale(slope, shift)
        return replace(weights, dense=dense_state(self._judge))

    def _count(self, role: int, previous: Encoder) -> FittedVocabulary:
        for rows in self.split.rows_of(role, self.parsed):
            self._exposed.count(rows, self._counter)
        return fit_vocabulary(previous, self._counter, self.schema, self.options)

    def _fresh_weights(self, console: Console) -> Weights:
        shape, slots = (self.fitted.table_rows, self.options.embedding_dim), self.fitted.encoder.slots
        table = np.random.default_rng(self.options.seed).standard_normal(shape, np.float32)
        table *= _INITIAL_SPREAD
        for first in slots[slots[:, KIND] == MINMAX_SLOT, FIRST_ROW]:  # serving adds these rows like any other
            table[first : first + FIRST_BUCKET_ROW + BUCKETS] = 0
        torch.nn.init.constant_(self._pnn.output.bias, self.base_logit)
        emphasise_histories(self._pnn, self.schema, self.split.epoch_rows)
        weights = Weights(table, np.empty(0, np.float32), dense_state(self._pnn))
        return self._pretrained(weights, console) if self.options.pretrain_epochs else weights

    def _pretrained(self, weights: Weights, console: Console) -> Weights:
        model = FactorizationMachine(copy.deepcopy(self._pnn.embedding))
        torch.nn.init.constant_(model.output.bias, self.base_logit)
        stepper = Stepper(
            model, replace(weights, dense=dense_state(model)), self.hyperparameters, self.options, self.machine
        )
        count = math.ceil(self.options.pretrain_epochs * self.hyperparameters.steps_an_epoch)
        batches = islice(self._training_batches(_PRETRAINING, self.hyperparameters.batch_size), count)
        self._run_out(self._steps(stepper, batches, _PRETRAINING), "pre-training", count, console)
        learned = stepper.averaged()
        embedding = {name: tensor for name, tensor in learned.dense.items() if name.startswith("embedding.")}
        return replace(learned, dense=weights.dense | embedding)

    def _validate(self, weights: Weights) -> tuple[float, float]:
        scored, metric = self.validation(self.held_out_logits(weights)), self.options.metric
        score = loss = metrics.log_loss(scored.logits, scored.labels, scored.weights)
        if callable(metric):
            counts = {"sample_weight": scored.weights} if self.parsed.is_report else {}
            score = float(metric(scored.labels, sigmoid(scored.logits), **counts))
            if math.isnan(score):
                raise TrainingError("the metric gave NaN on the validation rows")
            score = score if self.options.greater_is_better is False else -score
        elif metric == "auc" and (auc := metrics.auc(scored.logits, scored.labels, scored.weights)) is not None:
            score = -auc
        return loss, score

    def _batch_maker(self) -> BatchMaker:
        height_gain = self._parent.height_gain if self._parent else 1.0
        return BatchMaker(self.parsed, self.split, self.schema, self.fitted, self.exposure, height_gain)

    def _training_batches(self, stage: int, size: int) -> Iterator[Array]:
        return in_batches(shuffled_rows(self.split, 3 * self.options.seed + stage), size)

    def _steps(self, stepper: Stepper, batches: Iterator[Array], stage: int) -> Iterator[float]:
        return steps(stepper, self._batch_maker(), batches, [self.options.seed, stage])

    @staticmethod
    def _run_out(losses: Iterator[float], task: str, count: int, console: Console) -> None:
        with console.bar(task, "steps", count) as bar:
            for _ in losses:
                bar.update()
