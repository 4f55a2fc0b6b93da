"""The chart as helm renders it, and as a real API server and vacate's own loader take it."""

import re
from functools import cache
from itertools import product
from pathlib import Path

import pytest
import yaml

from tests.support.chart import CHART, CommandError, helm, kubectl, render
from tests.support.cluster import ApiError, Cluster
from vacate import __file__ as package_file
from vacate.cli.serve import Service
from vacate.config import load
from vacate.kube import permissions
from vacate.kube.permissions import Permission
from vacate.web.access import guard

PAGE = (CHART.parents[1] / "docs/deploying.md").read_text()
# The values files that the docs show, by layout.
DOCUMENTED = {v["layout"]: v for v in map(yaml.safe_load, re.findall(r"```yaml\n(layout.*?)```", PAGE, re.S))}
ON = {"enabled": True}
SECRETS = {("vacate-postgres", "url"): "postgresql://db/vacate", ("vacate-web", "token"): "x" * 16}
SERVICES = {"hub": {"projector", "reconciler", "web"}, "cluster": {"reconciler", "surge", "descheduler"}}


@cache
def rendered(layout):
    return render(DOCUMENTED[layout], f"chart-{layout}")


def of_kind(objects, *kinds):
    return [found for found in objects if found["kind"] in kinds]


def granted(objects):
    return {
        Permission(*parts)
        for role in of_kind(objects, "ClusterRole", "Role")
        for rule in role["rules"]
        for parts in product(
            rule["verbs"], rule["apiGroups"], rule["resources"], rule.get("resourceNames", [""])
        )
    }


@pytest.mark.parametrize("layout", ["hub", "cluster", "access"])
async def test_each_layout_passes_lint_and_a_restricted_namespace_takes_it_and_its_pods(sandbox, layout):
    assert "0 chart(s) failed" in helm("lint", CHART, values=DOCUMENTED[layout])
    objects, namespace = rendered(layout), f"chart-{layout}"
    async with Cluster(sandbox.kubeconfig, "cluster-1") as cluster:
        if not await cluster.get("namespaces", namespace):
            await cluster.namespace(namespace, {"pod-security.kubernetes.io/enforce": "restricted"})
        options = ["--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict"]
        taken = kubectl(
            sandbox, "cluster-1", "apply", *options, "--warnings-as-errors", "-f-", objects=objects
        )
        assert len(taken.splitlines()) == len(objects)

        async def admit(spec):
            pod = {"metadata": {"name": "vacate"}, "spec": spec}
            await cluster.request("POST", f"/api/v1/namespaces/{namespace}/pods", pod, {"dryRun": "All"})

        # The level is enforced on pods, not on their templates.
        for workload in of_kind(objects, "Deployment", "Job"):
            await admit(spec := workload["spec"]["template"]["spec"])
            assert spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
            with pytest.raises(ApiError, match="violates PodSecurity"):
                await admit(spec | {"securityContext": {}})


@pytest.mark.parametrize("layout", ["hub", "cluster"])
def test_every_pod_loads_its_configuration_and_has_the_files_and_ports_that_it_names(layout, tmp_path):
    objects, started = rendered(layout), set()
    maps = {found["metadata"]["name"]: found["data"] for found in of_kind(objects, "ConfigMap")}
    for workload in of_kind(objects, "Deployment", "Job"):
        pod = workload["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        environment = {
            entry["name"]: entry.get("value") or SECRETS[secret_key(entry)] for entry in container["env"]
        }
        mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
        file = Path(environment["VACATE_CONFIG"])
        volume = next(volume for volume in pod["volumes"] if volume["name"] == mounts[str(file.parent)])
        for name, text in maps[volume["configMap"]["name"]].items():
            (tmp_path / name).write_text(text)
        settings = load(tmp_path / file.name, environment)
        assert all(policy.file.is_file() for policy in settings.descheduler.policies)
        if container["args"] == ["migrate"]:
            assert layout == "hub" and not pod["automountServiceAccountToken"]
            continue
        started.add(service := Service(container["args"][1]))
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert settings.monitoring.listen == f"0.0.0.0:{ports[container[probe]['httpGet']['port']]}"
        at_clusters = service not in ("projector", "web")
        for cluster in settings.clusters:
            if cluster.kubeconfig:
                assert (str(cluster.kubeconfig.parent) in mounts) == at_clusters
        in_cluster = any(cluster.in_cluster for cluster in settings.clusters)
        assert pod["automountServiceAccountToken"] == (in_cluster and at_clusters)
        if service == "web":
            guard(settings.web)
        elif sasl := settings.kafka.sasl:
            assert str(sasl.password_file.parent) in mounts
        labels = workload["spec"]["template"]["metadata"]["labels"]
        budgets = [b["spec"]["selector"]["matchLabels"] for b in of_kind(objects, "PodDisruptionBudget")]
        assert sum(selector.items() <= labels.items() for selector in budgets) == 1
    assert started == SERVICES[layout]
    assert len(of_kind(objects, "Job")) == (layout == "hub")


def secret_key(entry):
    reference = entry["valueFrom"]["secretKeyRef"]
    return reference["name"], reference["key"]


@pytest.mark.parametrize(
    ("mode", "service", "more"),
    [
        ("crd", None, set()),
        ("none", "surge", permissions.SURGE),
        ("native", "descheduler", permissions.DESCHEDULER),
    ],
)
def test_the_role_is_the_list_of_permissions_and_no_more(mode, service, more):
    objects = render({"layout": "access", "access": {"modes": [mode]}} | ({service: ON} if service else {}))
    assert granted(objects) == permissions.RECONCILER | permissions.for_objects(mode) | more
    assert {(p.group, p.resource) for p in granted(objects) if p.verb.startswith("delete")} <= {
        ("vacate.dev", "evictions"),
        ("lifecycle.k8s.io", "evictions"),
    }
    assert bool(of_kind(objects, "CustomResourceDefinition")) == (mode == "crd")
    assert not of_kind(objects, "Deployment", "Job", "ConfigMap", "Secret")


def test_only_a_managed_cluster_gets_a_role_and_the_crds_which_are_the_packaged_ones():
    assert not of_kind(rendered("hub"), "ClusterRole", "CustomResourceDefinition")
    everything = permissions.RECONCILER | permissions.SURGE | permissions.DESCHEDULER
    assert granted(rendered("cluster")) == everything | permissions.for_objects("crd")
    packaged = sorted((Path(package_file).parent / "kube/crds").iterdir(), key=lambda file: file.name)
    crds = of_kind(rendered("cluster"), "CustomResourceDefinition")
    assert [crd["spec"] for crd in crds] == [yaml.safe_load(file.read_text())["spec"] for file in packaged]
    assert all(crd["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep" for crd in crds)


def configured(**keys):
    return DOCUMENTED["hub"] | {"config": DOCUMENTED["hub"]["config"] | keys}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (configured(postgres={"url": "postgresql://me:pw@db"}), "config.postgres.url would be stored"),
        (configured(kafka={"sasl": {"password": "pw"}}), "config.kafka.sasl.password would be stored"),
        (DOCUMENTED["hub"] | {"layout": "cluster"}, "needs an entry of config.clusters with inCluster"),
        (DOCUMENTED["hub"] | {"secrets": {}}, "secrets.kubeconfigs must name"),
        (DOCUMENTED["hub"] | {"descheduler": {"enabled": True}}, "needs config.descheduler.policies"),
        (DOCUMENTED["hub"] | {"image": {}}, "image.repository is required"),
        (DOCUMENTED["hub"] | {"surge": {"enable": True}}, "'enable' not allowed"),
    ],
)
def test_bad_values_are_refused_with_the_cause(values, cause):
    with pytest.raises(CommandError, match=cause):
        render(values)


def test_pods_restart_for_a_new_broker_and_not_for_a_new_budget():
    def pods(objects):
        return [deployment["spec"]["template"] for deployment in of_kind(objects, "Deployment")]

    assert pods(render(configured(budgets=[], heartbeatDeadline="5m"))) == pods(rendered("hub"))
    moved = DOCUMENTED["hub"]["config"]["kafka"] | {"bootstrapServers": ["other:9093"]}
    assert pods(render(configured(kafka=moved))) != pods(rendered("hub"))


def test_the_monitoring_objects_hold_the_files_and_a_cluster_gets_no_alert_on_the_fleet():
    wanted = {"monitoring": {"podMonitor": True, "alerts": True, "dashboard": True}}
    hub, cluster = (render(DOCUMENTED[layout] | wanted) for layout in ("hub", "cluster"))
    groups = yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())["groups"]
    assert of_kind(hub, "PrometheusRule")[0]["spec"]["groups"] == groups
    assert of_kind(cluster, "PrometheusRule")[0]["spec"]["groups"] == groups[1:]
    dashboards = [found["data"].get("vacate.json") for found in of_kind(hub, "ConfigMap")]
    assert (CHART / "monitoring/dashboard.json").read_text() in dashboards
    (monitor,) = (found["spec"] for found in of_kind(hub, "PodMonitor"))
    for deployment in of_kind(hub, "Deployment"):
        labels = deployment["spec"]["template"]["metadata"]["labels"]
        assert monitor["selector"]["matchLabels"].items() <= labels.items()
        assert labels[monitor["jobLabel"]] == "vacate"
