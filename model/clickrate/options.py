"""Every training option, defined once. The flags, the TOML config and PNNClassifier are all made from this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from clickrate.errors import OptionError, quoted, suggestion
from clickrate.field_kinds import FIELD_KINDS

Product = Literal["inner", "factorized", "outer", "inner+outer", "factorized+outer", "kernel", "pin", "none"]
Device = Literal["auto", "cpu", "cuda"]
Backend = Literal["onnx", "torchscript"]
Precision = Literal["fp32", "int8"]
Names = tuple[str, ...]
Checked = TypeVar("Checked")
SPELLING = ("decimal", "date_order", "usual_spelling")
# Options that give a model its shape, and so cannot change when training continues from it.
ARCHITECTURE = (
    "product", "rank", "kernel", "embedding_dim", "hidden_units", "activation", "batch_norm", "residual",
    "numbers", "hash_buckets",
)  # fmt: skip
_IMPRESSIONS = "For a report: the column that counts each row's impressions. The label then counts its clicks."


def option(default: Any, help: str, inherited: bool = True, **bounds: float) -> Any:
    """`inherited`: whether retraining takes it from the live version. `bounds` are pydantic's: ge, gt, lt, le."""
    return field(default=default, metadata={"help": help, "inherited": inherited, "bounds": bounds})


def _columns(help: str) -> Any:
    return option((), help, inherited=False)  # the schema hands these down


@dataclass(eq=False, repr=False, kw_only=True)
class Dialect:
    """What a file cannot say about itself."""

    encoding: str = option("utf-8", "Text encoding of the files.")
    delimiter: str | None = option(None, "The character between the cells of a row. Found if left out.", False)
    decimal: Literal[".", ","] | None = option(None, "The decimal mark, where numbers such as 1,234 leave it open.")
    quoting: bool = option(True, 'Whether " quotes a cell. Turn it off for a file in which it is ordinary text.')
    date_order: Literal["dmy", "mdy"] | None = option(None, "How to read dates such as 01/02/2024.")
    # The decimal mark and date order that earlier logs showed. They settle only what a file leaves open.
    usual_spelling: Mapping[str, str] | None = option(None, "")


@dataclass(eq=False, repr=False, kw_only=True)
class SchemaOptions(Dialect):
    label: str | None = option(None, "The column that says whether a row was clicked. Found if left out.", False)
    weight: str | None = option(None, "A column of sample weights.", False)
    impressions: str | None = option(None, _IMPRESSIONS, False)
    position: str | None = option(
        None, "The column of the slot that a row was shown in. It becomes a factor apart from the network.", False
    )
    shuffled: str | None = option(None, "The column that marks the rows whose slot was drawn at random.", False)
    ignore: Names = _columns("Columns to skip.")
    numeric: Names = _columns("Columns that are numbers.")
    categorical: Names = _columns("Columns that are categories.")
    hashed: Names = _columns("Columns of open-ended ids, hashed into a fixed number of buckets.")
    multi: Names = _columns("Columns that hold several ids each.")
    timestamp: Names = _columns("Columns that are timestamps.")
    text: Names = _columns("Columns of titles or queries, read as words.")
    vector: Names = _columns("Columns that hold a fixed number of floats each, such as a pretrained embedding.")
    history: Names = _columns("COL:FIELD makes COL an ordered list of the ids that FIELD holds, with its embeddings.")
    context: Names = _columns("Fields that the impressions of a ranking request share. Makes those requests faster.")
    separator: str | None = option(
        None, "The character between the ids of a multi-valued cell. Found for each column if left out.", False
    )
    fields: Mapping[str, Mapping[str, Any]] | None = option(None, "", False)  # the config's [fields.NAME] tables

    def histories(self) -> dict[str, str]:
        """By column: the field whose ids it lists. A name may hold a colon itself, so the middle one divides them."""
        halves = [
            (parts[: len(parts) // 2], parts[len(parts) // 2 :]) for parts in (each.split(":") for each in self.history)
        ]
        if not all(column and all(owner) for column, owner in halves):
            raise OptionError(f"--history: expected COL:FIELD, such as recent:ad_id, got {quoted(self.history)}")
        return {":".join(column): ":".join(owner) for column, owner in halves}

    def columns_of_kind(self, kind: str) -> Names:
        not_listed = {"history": tuple(self.histories()), "position": tuple(filter(None, [self.position])), "key": ()}
        return not_listed[kind] if kind in not_listed else getattr(self, kind)

    def named_columns(self) -> list[str]:
        """Not the context, which may name a record for all its fields."""
        lists = (*map(self.columns_of_kind, FIELD_KINDS), self.ignore)
        return [
            *filter(None, [self.label, self.weight, self.impressions, self.shuffled]),
            *(name for names in lists for name in names),
            *(self.fields or ()),
        ]


@dataclass(eq=False, repr=False, kw_only=True)
class Options(SchemaOptions):
    min_count: int = option(5, "Rarer values share the unseen embedding, and keep only their click rate.", ge=1)
    max_values: int = option(10_000_000, "A field keeps at most this many values, the most frequent.", ge=1)
    hash_buckets: int = option(2**22, "Buckets of a hashed field.", ge=2, le=2**31)
    combinations: int = option(
        16, "At most this many combinations of fields get a click rate. 0 for none.", ge=0, le=64
    )
    numbers: Literal["embedded", "minmax"] = option(
        "embedded", "Embed numbers, or min-max scale them and join them after the product layer."
    )

    product: Product = option("inner", "The product layer.")
    rank: int = option(1, "Rank of the factorized product.", ge=1, le=256)
    kernel: Literal["matrix", "diagonal", "scalar"] = option("matrix", "Form of the kernel product.")
    embedding_dim: int = option(10, "Width of an embedding.", ge=1, le=1024)
    hidden_units: tuple[int, ...] = option((256, 128), "Widths of the hidden layers.", ge=1, le=16384)
    activation: Literal["relu", "tanh", "sigmoid"] = option("relu", "Activation of the hidden layers.")
    dropout: tuple[float, ...] = option((0.0,), "Dropout rate: one for all hidden layers, or one for each.", ge=0, lt=1)
    embedding_dropout: float = option(0.0, "Dropout rate of the embeddings.", ge=0, lt=1)
    batch_norm: bool = option(False, "Normalise each hidden layer by batch.")
    residual: bool = option(False, "Make the layers after the first residual units, as in Deep Crossing.")
    pretrain_epochs: int = option(0, "Epochs of factorisation-machine training of the embeddings, as in FNN.", ge=0)

    epochs: int = option(30, "The most passes over the data.", ge=1)
    batch_size: int | None = option(None, "Rows a step. Follows the size of the log if left out.", ge=1)
    learning_rate: float | None = option(None, "Step size. Follows the optimizer if left out.", gt=0)
    optimizer: Literal["adam", "rmsprop", "sgd", "adagrad"] = option("adam", "The optimiser.")
    weight_decay: float = option(0.0, "L2 penalty on the dense layers.", ge=0)
    embedding_l2: float | None = option(
        None, "L2 penalty on the embeddings. Follows the size of the log if left out.", ge=0
    )
    early_stopping: bool = option(True, "Stop when validation stops improving, and keep the best weights.")
    patience: int = option(3, "Validations without improvement before stopping.", ge=1)
    metric: Literal["log_loss", "auc"] | Callable[..., float] = option("log_loss", "What validation goes by.")
    greater_is_better: bool | None = option(None, "")  # Python only: for a metric that is a function
    holdout: float = option(0.1, "Share of rows held out when there is no --valid; at most a million rows.", gt=0, lt=1)
    refit: bool | None = option(None, "After measuring, learn from the validation rows too. On without --valid.")
    calibrate: bool = option(True, "Calibrate the scores on the validation rows.")
    keep_negatives: float = option(1.0, "Train on this share of the unclicked rows. Scores are corrected.", gt=0, le=1)
    logged_negatives: float = option(
        1.0, "The share of unclicked rows that the log itself kept. Scores are corrected.", gt=0, le=1
    )
    decay: float = option(0.9, "With --from: what the earlier counts are multiplied by.", gt=0, le=1)
    expire_below: float = option(0.25, "With --from: forget a value whose decayed count is under this.", ge=0)
    int8: bool = option(False, "Also publish a graph for serve --precision int8.")
    seed: int = option(0, "Seed of everything random.", ge=0, lt=2**32)

    threads: int | None = option(None, "CPU threads. All that are allowed if left out.", False, ge=1, le=1024)
    device: Device = option("auto", "Where to train.", False)
    scratch: Path | None = option(None, "Folder for the encoded log. The system's temporary folder if left out.", False)
    checkpoint_seconds: float = option(
        300.0, "Time between the checkpoints that a killed run resumes from.", False, ge=0
    )
    verbose: bool = option(True, "Print the schema, progress and figures.", False)

    def inheritable(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(Options) if each.metadata["inherited"]}
        if callable(self.metric):
            del values["metric"], values["greater_is_better"]
        return values


@dataclass(eq=False, repr=False, kw_only=True)
class EvaluationOptions(Dialect):
    label: str | None = option(None, "The label column, if it is not named as in training.")
    by: str | None = option(None, "Also give every figure for each value of this column.")
    group: str | None = option(
        None, "Give the group AUC: the mean AUC within each value of this column, such as a user id."
    )
    weight: str | None = option(None, "A column of sample weights.")
    impressions: str | None = option(None, f"{_IMPRESSIONS} As in training if left out.")
    logged_negatives: float = option(1.0, "The share of unclicked rows that these files kept.", gt=0, le=1)


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions:
    backend: Backend = option("onnx", "What runs the network.")
    device: Device = option("auto", "Where it runs. Asking for cuda where it cannot run is an error.")
    precision: Precision = option("fp32", "int8 needs a version trained with --int8.")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@cache
def _validator(kind: type, name: str) -> Any:
    from pydantic import ConfigDict, Field, TypeAdapter

    (declared,) = (each for each in fields(kind) if each.name == name)
    hint: Any = declared.type
    bounds = Field(**declared.metadata.get("bounds", {}))
    bounded: Any = Annotated[hint, bounds]
    if get_origin(hint) is tuple:
        bounded = GenericAlias(tuple, (Annotated[get_args(hint)[0], bounds], ...))
    return TypeAdapter(bounded, config=ConfigDict(allow_inf_nan=False))


def checked(kind: type[Checked], values: Mapping[str, Any], naming: Callable[[str], str] = flag) -> Checked:
    """Build a dataclass of options from text, TOML or Python values, refusing what is unknown or out of range."""
    from pydantic import ValidationError  # not at import: --help has no need of it

    declared = {each.name: each for each in fields(kind)}  # type: ignore[arg-type]
    valid = {}
    for name, value in values.items():
        if name not in declared:
            raise OptionError(f"unknown option {quoted(name)}{suggestion(name, declared)}")
        given = value
        if isinstance(declared[name].default, tuple) and isinstance(value, str | int | float):
            given = [part.strip() for part in str(value).split(",") if part.strip()]
        try:
            valid[name] = _validator(kind, name).validate_python(given)  # type: ignore[arg-type]
        except ValidationError as error:
            problem = error.errors()[0]["msg"].replace("Input should", "should")
            raise OptionError(f"{naming(name)}: {problem}, got {quoted(value)}") from None
    return kind(**valid)


def refuse_reweighted_report(impressions: str, weight: str | None, **kept_shares: float) -> None:
    """A report's counts are its weights, and its figures rest on their being real ones."""
    report = f"--impressions {impressions}"
    if weight:
        raise OptionError(f"{report} weighs each row by its impressions, so it cannot be used with --weight {weight}")
    for name, share in kept_shares.items():
        if share < 1:
            raise OptionError(
                f"{report} cannot be used with {flag(name)} {share:g}: a report counts all its unclicked impressions, "
                f"and they cost no time. Pass {flag(name)} 1"
            )


def read_config(path: Path | None) -> dict[str, Any]:
    """Its keys are the flags' names, with - or _."""
    import tomllib

    try:
        config = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
        values = {key.replace("-", "_"): value for key, value in config.items()}
        checked(Options, values, naming=str)
    except OSError as error:
        raise OptionError(f"--config: {path}: {error.strerror}") from None
    except ValueError as error:
        raise OptionError(f"{path}: {error}") from None
    return values


def training_options(values: Mapping[str, Any], naming: Callable[[str], str] = flag) -> Options:
    options = checked(Options, values, naming)
    if not options.hidden_units:
        raise OptionError(f"{naming('hidden_units')}: give at least one width, such as 256,128")
    if len(options.dropout) not in (1, len(options.hidden_units)):
        raise OptionError(
            f"{naming('dropout')}: give one rate, or one for each of the {len(options.hidden_units)} hidden layers"
        )
    return options
