import re
import runpy
import subprocess
from dataclasses import fields
from pathlib import Path
from typing import Any

import pytest
import yaml

from clickrate_service.settings import ENV_PREFIX, Settings

ROOT = Path(__file__).parents[2]
KUBERNETES = ROOT / "service/deploy/kubernetes"
DOCKERFILE = (ROOT / "Dockerfile").read_text()
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
RESOURCES = {
    (resource["kind"], resource["metadata"]["name"]): resource
    for name in yaml.safe_load((KUBERNETES / "kustomization.yaml").read_text())["resources"]
    for resource in yaml.safe_load_all((KUBERNETES / name).read_text())
}
SERVER = RESOURCES["Deployment", "clickrate"]["spec"]["template"]["spec"]
LEARNER = RESOURCES["Deployment", "clickrate-learner"]["spec"]["template"]["spec"]
TRAINER = RESOURCES["CronJob", "clickrate-retrain"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]


def test_the_default_target_serves_and_compose_builds_only_targets_that_exist() -> None:
    stages = re.findall(r"^FROM \S+ AS (\S+)", DOCKERFILE, re.MULTILINE)

    assert stages[-1] == "server"
    assert {service["build"]["target"] for service in SERVICES.values() if "build" in service} <= set(stages)


def test_all_that_the_dockerfile_copies_exists_and_is_let_into_the_build() -> None:
    allowed = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]

    for source in " ".join(re.findall(r"^COPY (?!--from)(.+) \S+$", DOCKERFILE, re.MULTILINE)).split():
        assert (ROOT / source).exists()
        assert any(Path(source).is_relative_to(path) for path in allowed), source


def test_only_a_cpu_with_all_of_x86_64_v3_gets_its_kernels() -> None:
    targets = runpy.run_path(str(ROOT / "service/deploy/image/launcher.py"))["targets"]
    ivy_bridge = "flags : cx16 lahf_lm pni popcnt sse4_1 sse4_2 ssse3 avx f16c xsave"

    assert targets(f"{ivy_bridge} abm avx2 bmi1 bmi2 fma movbe") == ["x86-64-v3", "generic"]
    assert targets(f"{ivy_bridge} abm avx2 bmi1 bmi2 movbe") == ["generic"]
    assert targets(ivy_bridge) == targets("Features : fp asimd aes") == ["generic"]


def test_ports_are_published_on_loopback_only() -> None:
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]

    assert {port.partition(":")[0] for port in ports} == {"127.0.0.1"}


def test_compose_mounts_only_files_that_exist() -> None:
    sources = [volume.partition(":")[0] for service in SERVICES.values() for volume in service.get("volumes", ())]

    assert [source for source in sources if source.startswith(".") and not (ROOT / source).exists()] == []


def test_every_variable_is_a_setting() -> None:
    files = [ROOT / "Dockerfile", ROOT / "docker-compose.yml", ROOT / "docs/deployment.md", *KUBERNETES.iterdir()]

    used = {name.lower() for file in files for name in re.findall(rf"{ENV_PREFIX}([A-Z_]+)", file.read_text())}

    assert used <= {"models", *(field.name for field in fields(Settings))}


@pytest.mark.parametrize("pod", [SERVER, TRAINER, LEARNER], ids=["server", "trainer", "learner"])
def test_pods_are_confined(pod: dict[str, Any]) -> None:
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert pod["enableServiceLinks"] is False
    for container in pod["containers"]:
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }


def test_servers_write_only_the_served_log_and_the_learner_only_models() -> None:
    def writable(pod: dict[str, Any]) -> list[str]:
        return [mount["name"] for mount in pod["containers"][0]["volumeMounts"] if not mount.get("readOnly")]

    assert (writable(SERVER), writable(LEARNER)) == (["served"], ["models", "scratch"])
    assert SERVICES["server"]["volumes"] == ["demo:/data:ro", "demo-served:/served"]
    assert SERVICES["learner"]["volumes"] == ["demo:/data", "demo-served:/served:ro"]


def test_the_learner_reads_what_the_servers_log_as_their_user() -> None:
    variables = {variable["name"]: variable["value"] for variable in SERVER["containers"][0]["env"]}
    claims = {name for kind, name in RESOURCES if kind == "PersistentVolumeClaim"}

    assert LEARNER["containers"][0]["args"][:2] == ["learn", variables["CLICKRATE_LOG_DIR"]]
    assert LEARNER["securityContext"] == SERVER["securityContext"]
    for pod in (SERVER, LEARNER):
        assert {each["persistentVolumeClaim"]["claimName"] for each in pod["volumes"][:2]} == claims - {
            "clickrate-logs"
        }


def test_a_server_has_memory_for_the_item_caches_of_three_versions() -> None:
    (container,) = SERVER["containers"]
    workers = next(int(each["value"]) for each in container["env"] if each["name"] == "CLICKRATE_WORKERS")

    limit_mib = int(container["resources"]["limits"]["memory"].removesuffix("Gi")) * 1024

    assert limit_mib >= 2048 + workers * 3 * Settings().item_cache_mib


def test_a_pod_is_not_killed_before_its_requests_have_ended() -> None:
    variables = {variable["name"]: variable["value"] for variable in SERVER["containers"][0]["env"]}
    in_flight = Settings().read_timeout_seconds + Settings().deadline_ms / 1000

    assert SERVER["terminationGracePeriodSeconds"] > int(variables["CLICKRATE_DRAIN_SECONDS"]) + in_flight


@pytest.mark.parametrize(("status", "succeeds"), [(0, True), (3, True), (1, False), (137, False)])
def test_retraining_succeeds_whenever_it_published(status: int, succeeds: bool) -> None:
    (container,) = TRAINER["containers"]
    shell, flags, script, name = container["command"]
    clickrate = f'clickrate() {{ echo "$@"; [ "$1" = prune ] || return {status}; }}\n'

    done = subprocess.run([shell, flags, clickrate + script, name, "--int8"], capture_output=True, text=True)

    assert done.stdout.splitlines() == ["prune /data/models --keep 15", "train /logs --out /data/models --int8"]
    assert (done.returncode == 0) == succeeds
