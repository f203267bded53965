"""How new rows are learned on top of a version, so that it ends where training on all the rows would.

The settings that suit the new rows alone would undo what the earlier ones taught: the penalty on the embeddings is
that of a small log, and so are the many small, noisy steps.
"""

import math
from dataclasses import replace

from clickrate.options import Options
from clickrate.schema import Schema
from clickrate.training.continuing.excerpt import Excerpt
from clickrate.training.data.parsed_log import ParsedLog
from clickrate.training.data.split import Split
from clickrate.training.hyperparameters import Hyperparameters
from clickrate.training.trained_model import Parent

_LARGE_SHARE = 0.2  # of all rows: from here on, the new ones are a log in their own right
_BATCH_ROWS, _FEWEST_STEPS = 512, 16
_DENSE_RATE, _EMBEDDING_RATE, _L2 = 0.25, 0.4, 0.5  # of the usual ones, for a small share
_HEIGHT_GAIN = 2.5  # a network that already predicts clicks is not led astray by the slot head


class Continuation:
    def __init__(
        self,
        parent: Parent,
        parsed: ParsedLog,
        split: Split,
        schema: Schema,
        options: Options,
        decay: float,
        is_turn: bool = False,
    ) -> None:
        """The earlier rows count `decay` times."""
        self.version, self.earlier, self.decay = parent.manifest.version, parent.manifest.training, decay
        self.learned_rows, self._split, self._options = parent.state.learned_rows, split, options
        self.earlier_rows = decay * (self.earlier.decayed_rows or float(parent.state.counts.totals[0]))
        self._size = min(split.distinct_rows / (split.distinct_rows + self.earlier_rows) / _LARGE_SHARE, 1)
        # What a few rows add is less than the noise of their validation, so stopping early would be a toss-up.
        self.is_one_pass = is_turn or (self._size < 1 and options.early_stopping)
        self.height_gain = _HEIGHT_GAIN if self._size < 1 else 1.0
        self.excerpt = Excerpt(parent.state, decay, parsed, schema, options)

    def hyperparameters(self, own: Hyperparameters, processes: int) -> Hyperparameters:
        """`own` are those of the new rows alone."""
        if self._options.embedding_l2 is None:
            own = replace(own, embedding_l2=own.embedding_l2 * self._size * max(self._size, _L2))
        if not self.is_one_pass:
            return own
        rows, is_large = self._split.epoch_rows, self._size == 1
        wanted = min(_BATCH_ROWS, own.validated_at_once, rows // (_FEWEST_STEPS if is_large else 1))
        batch_size = max(own.batch_size, 0 if self._options.batch_size else wanted // processes * processes)
        steps = math.ceil(rows / batch_size)
        return replace(
            own,
            batch_size=batch_size,
            steps_an_epoch=rows / batch_size,
            steps=steps,
            steps_between_validations=steps,
            averaged_steps=min(steps, 2000),
            learning_rate=own.learning_rate * max(self._size, _DENSE_RATE),
            embedding_rate=own.embedding_rate * max(self._size, _EMBEDDING_RATE),
        )
