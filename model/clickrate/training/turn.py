"""One turn of a learner: rows that are known to be new, with the schema of the version that it continues."""

from dataclasses import replace

from clickrate.logs.log import Log
from clickrate.options import Options
from clickrate.served.as_log import ServedLog
from clickrate.training.console import Console
from clickrate.training.continuing.continuation import Continuation
from clickrate.training.data.copies import Twins
from clickrate.training.data.parsed_log import parse_logs
from clickrate.training.data.split import TooFewRowsError, split_rows
from clickrate.training.learning import Rows, learn_rows
from clickrate.training.machine import Machine
from clickrate.training.trained_model import Parent, TrainedModel

_FEWEST_ROWS = 300
_DAY_SECONDS = 86_400
_MOST_DAYS = 7  # a long pause is no evidence against what was learned before it
_TURNS_IN_LEDGER = 24


def learn_turn(parent: Parent, log: Log, elapsed_seconds: float, options: Options, machine: Machine) -> TrainedModel:
    """The earlier rows count `options.decay` times for each day that has elapsed."""
    schema = parent.manifest.fields
    if isinstance(log, ServedLog):  # servers may explore, though the first log marked no rows
        schema = replace(schema, shuffled=schema.shuffled or log.shuffled)
    parsed = parse_logs([log], schema, options.scratch, Console(False).bar("", ""))
    if len(parsed.labels) < _FEWEST_ROWS:
        raise TooFewRowsError(f"a turn needs {_FEWEST_ROWS} rows, and has {len(parsed.labels)}")
    twins = Twins.of(parsed, any(field.holds_time for field in schema.fields))
    split = split_rows(parsed, schema, options, twins)
    decay = options.decay ** min(max(elapsed_seconds, 0) / _DAY_SECONDS, _MOST_DAYS)
    continuation = Continuation(parent, parsed, split, schema, options, decay, is_turn=True)
    learned = learn_rows(Rows(schema, parsed, twins, split), options, machine, continuation)

    room = max(len(parent.state.learned_rows.learned), _TURNS_IN_LEDGER * len(parsed.labels))
    state = replace(learned.state, learned_rows=learned.state.learned_rows.thinned_to(room))
    return TrainedModel(
        schema, options, state, learned.record, learned.evidence, learned.sample, parent.manifest.samples,
        parent.folder, as_live_reads=None, is_turn=True,
    )  # fmt: skip
