"""Where a real kube-scheduler puts the pods, on nodes that exist only in the API."""

import json
from collections import Counter

import pytest

from tests.deploy.control_plane import FULL, PROGRAMS, Release
from tests.deploy.network import wait_until
from tests.deploy.test_install import pod_of
from tests.support.cluster import Process

# As kubeadm leaves them: one that takes no ordinary pod, and none with a zone.
CORES = {"control": 4, "large": 64, "small": 4}


def node(name):
    room = {"cpu": CORES[name], "memory": f"{CORES[name] * 4}Gi", "pods": 100}
    taints = [{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "spec": {"taints": taints if name == "control" else []},
        "status": {"capacity": room, "allocatable": room},
    }


@pytest.fixture(scope="module")
def nodes(api, tmp_path_factory):
    api.create(*map(node, CORES))
    api.run("kubectl", "taint", "nodes", "--all", "node.kubernetes.io/not-ready-")
    options = (f"--kubeconfig={api.kubeconfig}", "--secure-port=0", "--leader-elect=false")
    directory = tmp_path_factory.mktemp("placement")
    with Process("kube-scheduler", [PROGRAMS / "kube-scheduler", *options], directory, ready="Starting"):
        yield


def place_schedulers(release, replicas):
    """How many each node gets, with None for those that fit nowhere."""
    release.helm("install")
    pod = pod_of(release.get("deployments")["Deployment"]["flowkeel-scheduler"])
    copies = [pod | {"metadata": pod["metadata"] | {"name": f"copy-{n}"}} for n in range(replicas)]
    release.api.create(*copies, options=("--namespace", release.namespace))

    def pods():
        return release.get("pods")["Pod"].values()

    wait_until(lambda: all("conditions" in each["status"] for each in pods()), lambda: json.dumps([*pods()]))
    return Counter(each["spec"].get("nodeName") for each in pods())


def test_replicas_go_to_different_nodes_where_there_are_no_zones(api, nodes):
    assert place_schedulers(Release(api), 2) == {"large": 1, "small": 1}


def test_a_strict_spread_does_not_wait_for_a_node_that_takes_no_pods(api, nodes):
    assert place_schedulers(Release(api, *FULL), 4) == {"large": 2, "small": 2}
