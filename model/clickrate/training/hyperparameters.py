"""The settings that follow the size of the log when the user leaves them out."""

import math
from dataclasses import dataclass

from clickrate.errors import OptionError
from clickrate.options import Options
from clickrate.training.table.interface import MAX_STEPS

_LEARNING_RATES = {"adam": 2e-3, "rmsprop": 1e-3, "adagrad": 1e-2, "sgd": 0.1}
_STEPS_AN_EPOCH = 100
_BATCH_FLOATS = 2**25  # of embeddings. A step holds several copies of them whole, and only their products in parts
# A fixed prior on the embeddings is a penalty that falls as the log grows.
_EMBEDDING_PRIOR, _LEAST_L2 = 40, 1e-5


@dataclass(frozen=True)
class Hyperparameters:
    batch_size: int
    validated_at_once: int
    steps_an_epoch: float
    steps: int
    steps_between_validations: int
    averaged_steps: float  # the horizon of the moving average of the weights
    learning_rate: float
    embedding_rate: float
    embedding_l2: float

    @classmethod
    def of(
        cls, options: Options, rows: int, fields: int, processes: int, distinct_rows: float = 0
    ) -> "Hyperparameters":
        most = 2 ** int(math.log2(_BATCH_FLOATS / (fields * options.embedding_dim)))
        wanted = options.batch_size or min(max(2 ** round(math.log2(rows / _STEPS_AN_EPOCH)), 32), 4096, most)
        batch_size = -(-min(wanted, rows) // processes) * processes
        if options.batch_norm and batch_size < 2 * processes:
            raise OptionError("--batch-norm needs at least two rows a batch in each process; raise --batch-size")
        steps_an_epoch = rows / batch_size
        learning_rate = options.learning_rate or _LEARNING_RATES[options.optimizer]
        return cls(
            batch_size=batch_size,
            validated_at_once=min(1024, most),
            steps_an_epoch=steps_an_epoch,
            steps=min(math.ceil(options.epochs * steps_an_epoch), MAX_STEPS),
            steps_between_validations=max(math.ceil(steps_an_epoch / 2), min(20, math.ceil(steps_an_epoch))),
            averaged_steps=min(max(steps_an_epoch, 1), 2000),
            learning_rate=learning_rate,
            embedding_rate=2 * learning_rate,
            embedding_l2=max(_EMBEDDING_PRIOR / (distinct_rows or rows), _LEAST_L2)
            if options.embedding_l2 is None
            else options.embedding_l2,
        )
