import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
PROMETHEUS = ROOT / "service/deploy/prometheus"
PANELS = json.loads((ROOT / "service/deploy/grafana/dashboards/clickrate.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel.get("targets", ())]
RULES = [rule for group in yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"] for rule in RULES if "alert" in rule}


def promtool(*arguments: str | Path) -> None:
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed")
    done = subprocess.run(["promtool", *arguments], cwd=PROMETHEUS, capture_output=True, text=True)
    if "field kubernetes_sd_configs not found" in done.stderr:
        pytest.skip("this promtool, like Debian's, was built without Kubernetes discovery")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("config", ["prometheus.yml", "kubernetes.yml"])
def test_prometheus_accepts_the_configuration(config: str) -> None:
    promtool("check", "config", config)


def test_alerts_fire_when_they_should_and_only_then() -> None:
    promtool("test", "rules", "alerts.test.yml")


def test_every_alert_has_a_case_in_which_it_fires() -> None:
    tests = yaml.safe_load((PROMETHEUS / "alerts.test.yml").read_text())["tests"]

    assert {case["alertname"] for test in tests for case in test["alert_rule_test"] if case["exp_alerts"]} == ALERTS


def test_the_docs_say_what_to_do_about_every_alert() -> None:
    assert set(re.findall(r"^\| `(Clickrate\w+)`", (ROOT / "docs/deployment.md").read_text(), re.MULTILINE)) == ALERTS


def test_every_dashboard_query_parses(tmp_path: Path) -> None:
    rules = [
        {"record": f"query{index}", "expr": query.replace("$__rate_interval", "1m")}
        for index, query in enumerate(QUERIES)
    ]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))

    promtool("check", "rules", tmp_path / "rules.yml")


def test_rules_and_panels_use_only_metrics_that_the_service_exports(tmp_path: Path) -> None:
    from clickrate.scoring.runtimes import Runtime
    from clickrate_service.engine.engine import Engine
    from clickrate_service.protocols.statuses import HTTP_STATUSES
    from clickrate_service.settings import Settings

    families = Engine(tmp_path, Settings(), Runtime(), tmp_path, ["predict"]).metrics(HTTP_STATUSES)
    suffixes = {"gauge": [""], "counter": ["_total"], "histogram": ["_bucket", "_sum", "_count"]}
    exported = {family.name + suffix for family in families for suffix in suffixes[family.type]}

    used = set(re.findall(r"clickrate_\w+", " ".join([*QUERIES, *(rule["expr"] for rule in RULES)])))

    assert used - exported == set()
