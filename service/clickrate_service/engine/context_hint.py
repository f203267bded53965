"""Say once for each version if ranking requests carry another context than it was trained to fold."""

import logging

from clickrate.requests.packed_rows import PackedRows
from clickrate.values.packed import OMITTED
from clickrate_service.engine.request import ScoringRequest
from clickrate_service.monitoring.events import details

logger = logging.getLogger(__name__)


def hint_at_context(request: ScoringRequest) -> None:
    if (
        request.version.context_hint_given
        or not isinstance(request.decoded, PackedRows)
        or request.decoded.context is None
    ):
        return
    scorer = request.version.scorer
    values, declared = request.decoded.context[: len(scorer.schema.fields)], request.version.context_fields
    count = len(values) - values.count(OMITTED)
    if count in (0, len(values)) or (count == declared and OMITTED not in values[:declared]):
        return
    request.version.context_hint_given = True
    if scorer.manifest.training.options["product"] == "inner":
        sent = [name for name, value in zip(scorer.schema.names, values, strict=True) if value != OMITTED]
        logger.info(
            "this version does not fold the context that requests carry; retrain with this flag to speed them up",
            extra=details(version=request.version.name, flag=f"--context {','.join(sent)}"),
        )
