"""The page that Prometheus scrapes."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from duto_controlplane.api.dependencies import MONITORS, Running

router = APIRouter(tags=["platform"], dependencies=MONITORS)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(platform: Running) -> Response:
    """Every published node's rates, lag, latency, errors, restarts and copies, and medallion runs."""
    return Response(
        generate_latest(platform.metrics) + generate_latest(platform.run_metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4
    )
