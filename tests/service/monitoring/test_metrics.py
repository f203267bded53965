import json
import shutil
import subprocess

import httpx
import pytest

from support import Server, eventually, free_port, mixed_log

ROWS = mixed_log(10, seed=1).to_pylist()


def test_the_figures_describe_the_traffic(models):
    with Server(models) as server:
        ctr = server.ctr(ROWS) + server.ctr([{"user_id": "nobody"}] * 20, context={"device": "phone"})
        server.predict([{"typo": 1}])
        version = server.client.get("/model").json()["version"]

        assert [server.metric("requests_total", route="predict", status=status) for status in ("200", "422")] == [2, 1]
        assert (server.metric("impressions_total"), server.metric("batch_rows_bucket", le="16.0")) == (30, 1)
        assert server.metric("request_duration_seconds_count") == 3
        assert all(
            server.metric("stage_duration_seconds_sum", stage=stage) > 0
            for stage in ("queue", "decode", "encode", "network", "respond")
        )
        assert server.metric("score_sum", version=version) == pytest.approx(sum(ctr))
        assert server.metric("score_bucket", le="0.1") == sum(score <= 0.1 for score in ctr)
        assert server.metric("field_values_total", field="device", state="known") == 30
        assert server.metric("field_values_total", field="interests", state="missing") == 20
        assert server.metric("field_values_total", field="user_id", state="unseen") >= 20
        assert 0.01 < server.metric("validation_field_ratio", field="price", state="missing") < 0.06
        assert server.metric("model_info", version=version, role="live") == 1
        assert server.metric("model_age_seconds") > 0 and server.metric("resident_memory_bytes") > 2**24


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_them(server):
    run = subprocess.run(
        ["promtool", "check", "metrics"], input=server.client.get("/metrics").text, capture_output=True, text=True
    )

    assert (run.returncode, run.stdout + run.stderr) == (0, "")


@pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not installed")
def test_a_real_prometheus_computes_a_latency_quantile(server, tmp_path):
    job = {
        "job_name": "clickrate",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address, query = (
        f"127.0.0.1:{free_port()}",
        'histogram_quantile(0.5, clickrate_request_duration_seconds_bucket{route="predict"})',
    )
    server.ctr(ROWS)

    def result():
        reply = httpx.get(f"http://{address}/api/v1/query", params={"query": query}, trust_env=False)
        return reply.is_success and reply.json()["data"]["result"]

    arguments = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.DEVNULL) as prometheus:
        try:
            assert float(eventually(result)[0]["value"][1]) > 0
        finally:
            prometheus.terminate()
