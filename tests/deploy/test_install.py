"""helm install and helm upgrade, against a real API server that enforces the restricted profile."""

import json
import re
import tomllib

import pytest
import yaml

from tests.deploy.control_plane import CHART, FULL, ROOT, TRIAL, Release, as_list, decoded
from tests.deploy.kubelet import matches

SERVICES = {"planner", "scheduler", "compensation", "gateway"}


def workloads(objects):
    return [*objects["Deployment"].values(), *objects.get("StatefulSet", {}).values()]


def pod_of(workload):
    """What its controller would create. The profile is enforced on pods, not on their templates."""
    claims = [
        {"name": claim["metadata"]["name"], "persistentVolumeClaim": {"claimName": "claim"}}
        for claim in workload["spec"].get("volumeClaimTemplates", ())
    ]
    template = workload["spec"]["template"]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": template["metadata"] | {"name": workload["metadata"]["name"]},
        "spec": template["spec"] | {"volumes": template["spec"]["volumes"] + claims},
    }


def admit(release, pods):
    options = ("--namespace", release.namespace, "--dry-run=server", "--filename=-")
    return release.api.attempt("kubectl", "create", *options, input=as_list(pods))


def credentials(release):
    return {name: decoded(secret) for name, secret in release.get("secrets").get("Secret", {}).items()}


def render(api, *options):
    printed = api.run("helm", "template", "flowkeel", CHART, *options)
    objects = {}
    for each in filter(None, yaml.safe_load_all(printed)):
        objects.setdefault(each["kind"], {})[each["metadata"]["name"].removeprefix("flowkeel-")] = each
    return objects


def container(objects, component):
    return objects["Deployment"][component]["spec"]["template"]["spec"]["containers"][0]


def variables(objects, component):
    return {
        each["name"]: each.get("value", each.get("valueFrom"))
        for each in container(objects, component)["env"]
    }


@pytest.mark.parametrize(
    ("options", "components", "generated"),
    [
        ((), SERVICES, {"service-token"}),
        (TRIAL, SERVICES | {"postgresql", "nats"}, {"service-token", "trial"}),
        (FULL, SERVICES | {"worker-orders", "worker-http"}, set()),
    ],
    ids=["default", "trial", "full"],
)
def test_it_installs_and_upgrades_and_keeps_its_credentials(api, options, components, generated):
    release = Release(api, *options)
    notes = release.helm("install")
    first = credentials(release)
    assert first.keys() == {f"flowkeel-{name}" for name in generated}

    release.helm("upgrade", "--set", "image.tag=next")

    objects = release.get()
    assert credentials(release) == first
    assert {each["metadata"]["name"] for each in workloads(objects)} == {f"flowkeel-{c}" for c in components}
    assert all(container(objects, name)["image"].endswith(":next") for name in objects["Deployment"])
    admitted = admit(release, map(pod_of, workloads(objects)))
    assert (admitted.returncode, admitted.stderr) == (0, "")
    public = notes + json.dumps({kind: each for kind, each in objects.items() if kind != "Secret"})
    assert not [value for secret in first.values() for value in secret.values() if value in public]


def test_credentials_and_certificates_outlast_an_upgrade_and_a_reinstall(api):
    release = Release(
        api, *TRIAL, "--set", "tls.enabled=true", name="a-release-with-the-longest-name-that-helm-will-accept"
    )
    release.helm("install")
    first = credentials(release)
    assert len(first) == 4

    release.helm("upgrade")
    api.run("helm", "uninstall", release.name, "--namespace", release.namespace)
    release.helm("install")

    assert credentials(release) == first


def test_the_namespace_does_refuse_a_pod_outside_the_profile(api):
    release = Release(api)
    release.helm("install")
    pod = pod_of(release.get("deployments")["Deployment"]["flowkeel-scheduler"])
    pod["spec"]["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = True

    assert 'violates PodSecurity "restricted' in admit(release, [pod]).stderr


def test_the_full_values_offer_monitoring_scaling_and_an_ingress(api):
    objects = render(api, *FULL)

    files = CHART / "files"
    assert objects["PrometheusRule"]["alerts"]["spec"] == yaml.safe_load((files / "alerts.yaml").read_text())
    assert objects["ConfigMap"]["dashboard"]["data"] == {
        "flowkeel.json": (files / "dashboard.json").read_text()
    }
    scraped, monitor = objects["Service"]["metrics"], objects["ServiceMonitor"]["metrics"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert matches(monitor["spec"]["selector"]["matchLabels"], scraped["metadata"]["labels"])
    scaled = {each["spec"]["scaleTargetRef"]["name"] for each in objects["HorizontalPodAutoscaler"].values()}
    assert scaled == {"flowkeel-scheduler", "flowkeel-gateway", "flowkeel-worker-orders"}
    for name, deployment in objects["Deployment"].items():
        labels = deployment["spec"]["template"]["metadata"]["labels"]
        assert matches(scraped["spec"]["selector"], labels)
        assert matches(objects["PodDisruptionBudget"][name]["spec"]["selector"]["matchLabels"], labels)
        assert ("replicas" in deployment["spec"]) == (f"flowkeel-{name}" not in scaled)
    [path] = objects["Ingress"]["gateway"]["spec"]["rules"][0]["http"]["paths"]
    gateway = objects["Service"]["gateway"]
    port = {"name": gateway["spec"]["ports"][0]["name"]}
    assert path["backend"]["service"] == {"name": gateway["metadata"]["name"], "port": port}


def test_workers_and_the_gateway_hold_no_more_than_they_need(api):
    deployments = render(api, *FULL)["Deployment"]

    def holders(text):
        return {name for name, deployment in deployments.items() if text in json.dumps(deployment)}

    assert holders("flowkeel-token") == {"planner", "scheduler", "compensation"}
    assert holders("flowkeel-database") == {"planner", "scheduler"}
    assert holders("flowkeel-nats") == {"scheduler"}
    assert holders('"flowkeel-certificate", "items": [{"key": "tls.crt"') == SERVICES


def test_network_policies_admit_the_calls_that_pods_make_and_no_others(api):
    worker = 'workers.shop={"apiKeySecret": "key", "files": ["/app/nodes.py"]}'
    nobody = 'networkPolicy={"grpcFrom": [], "httpFrom": [], "metricsFrom": []}'
    objects = render(api, *TRIAL, "--set-json", worker, "--set-json", nobody)
    labels = {
        each["metadata"]["name"]: each["spec"]["template"]["metadata"]["labels"]
        for each in workloads(objects)
    }

    admitted = set()
    for name, its_labels in labels.items():
        [policy] = [
            each["spec"]
            for each in objects["NetworkPolicy"].values()
            if matches(each["spec"]["podSelector"]["matchLabels"], its_labels)
        ]
        for rule in policy["ingress"] or ():
            assert rule["from"], "this rule admits everyone"
            admitted |= {
                (caller, name, port["port"])
                for caller in labels
                for peer in rule["from"]
                for port in rule["ports"]
                if matches(peer["podSelector"]["matchLabels"], labels[caller])
            }

    made = {
        (f"flowkeel-{caller}", name, int(port))
        for caller in objects["Deployment"]
        for name, port in re.findall(r"([\w-]+)\.default\.svc:(\d+)", str(variables(objects, caller)))
    }
    assert admitted == made | {("flowkeel-scheduler", "flowkeel-scheduler", 7470)}


def test_a_component_overrides_the_common_values(api):
    values = {
        "ipFamily": "IPv6",
        "common": {"env": {"A": 'say "hi": #1\n', "B": 2**40}},
        "planner": {
            "replicas": 0,
            "drainSeconds": 0,
            "disruptionBudget": {"enabled": False},
            "env": {"A": "own"},
        },
        "scheduler": {"env": {"FLOWKEEL_PLANNER": "elsewhere:1"}},
        "gateway": {"enabled": False},
    }
    objects = render(api, "--set-json", json.dumps(values))

    scheduler, planner = variables(objects, "scheduler"), variables(objects, "planner")
    assert (scheduler["A"], scheduler["B"], planner["A"]) == ('say "hi": #1\n', "1099511627776", "own")
    assert (scheduler["FLOWKEEL_PLANNER"], planner["FLOWKEEL_SHUTDOWN_DELAY_MS"]) == ("elsewhere:1", "0")
    assert (scheduler["FLOWKEEL_LISTEN"], scheduler["FLOWKEEL_ADVERTISE"]) == (
        "[::]:7470",
        "[$(POD_IP)]:7470",
    )
    assert objects["Deployment"]["planner"]["spec"]["replicas"] == 0
    assert objects["PodDisruptionBudget"].keys() == {"scheduler", "compensation"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("scheduler.replicas=-1", "/scheduler/replicas"),
        ("scheduler.replicaCount=3", "replicaCount"),
        ("databse.key=url", "databse"),
        ("nats.url=nats://me:secret@nats:4222", "expected no credentials"),
        ("nats.auth.method=token", "method and existingSecret together"),
        ("tls.mutual=true", "need tls.enabled"),
        ("ingress.enabled=true", "ingress.host"),
        ("workers.shop.files={nodes.py}", "apiKeySecret"),
        ("workers.shop.apiKeySecret=key", "workers.shop: expected files or httpAllow"),
        (
            "tls.enabled=true,tls.mutual=true,tls.existingSecret=own,workers.a.apiKeySecret=k,workers.a.files={a.py}",
            "workers need a certificate of their own",
        ),
    ],
)
def test_bad_values_are_refused_with_their_cause(api, settings, cause):
    done = api.attempt("helm", "template", CHART, "--set", settings)

    assert done.returncode == 1
    assert cause in done.stderr


def test_the_chart_is_of_this_release():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())

    assert chart["version"] == chart["appVersion"] == version
