"""A real etcd and kube-apiserver on loopback, with helm and kubectl pointed at them and at nothing else."""

import base64
import json
import os
import secrets
import ssl
import subprocess
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.deploy.network import wait_until
from tests.support.certificates import issue_certificates
from tests.support.cluster import Process
from tests.support.servers import free_port
from tests.support.wheel import run

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm" / "flowkeel"
PROGRAMS = ROOT / ".venv" / "kubernetes" / "bin"
TRIAL = ("--values", CHART / "values-trial.yaml")
FULL = ("--values", CHART / "values-full.yaml")
KINDS = "deployments,statefulsets,services,secrets,configmaps"


@contextmanager
def control_plane(directory):
    if not (PROGRAMS / "kube-apiserver").exists():
        raise RuntimeError("these tests need Kubernetes' programs. Run: make test-deploy")
    tls = issue_certificates(directory)
    store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    api = Api(directory, f"https://127.0.0.1:{port}", tls.ca)
    (directory / "tokens.csv").write_text(f"{api.token},tests,tests,system:masters\n")
    etcd = [
        *(PROGRAMS / "etcd", "--data-dir=etcd", f"--initial-cluster=default={peers}"),
        *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
        *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
    ]
    server = [
        *(PROGRAMS / "kube-apiserver", f"--etcd-servers={store}", "--endpoint-reconciler-type=none"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
        *(f"--tls-cert-file={tls.certificate}", f"--tls-private-key-file={tls.key}"),
        *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
        *("--service-cluster-ip-range=10.96.0.0/16", "--service-account-issuer=tests"),
        *(f"--service-account-key-file={tls.certificate}", f"--service-account-signing-key-file={tls.key}"),
    ]
    with ExitStack() as stack:
        stack.enter_context(Process("etcd", etcd, directory, ready="ready to serve client requests"))
        process = stack.enter_context(Process("kube-apiserver", server, directory, ready="Serving securely"))
        wait_until(api.is_ready, lambda: process.log[-4000:])
        api.declare_prometheus_kinds()
        yield api


class Api:
    def __init__(self, directory, url, ca):
        self.token = secrets.token_hex(16)
        self.kubeconfig = directory / "kubeconfig"
        self._url = url
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca)),
        )
        configuration = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "tests", "cluster": {"server": url, "certificate-authority": str(ca)}}],
            "users": [{"name": "tests", "user": {"token": self.token}}],
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
            "current-context": "tests",
        }
        self.kubeconfig.touch(mode=0o600)
        self.kubeconfig.write_text(json.dumps(configuration))
        # Nothing is inherited, since variables such as HELM_KUBEAPISERVER would win over the file.
        self.environment = {"HOME": str(directory), "PATH": os.defpath, "KUBECONFIG": str(self.kubeconfig)}

    def is_ready(self):
        request = urllib.request.Request(
            self._url + "/readyz", headers={"Authorization": f"Bearer {self.token}"}
        )
        with suppress(OSError), self._opener.open(request, timeout=10):
            return True
        return False

    def attempt(self, program, *arguments, input=None):
        command = [PROGRAMS / program, "--kubeconfig", self.kubeconfig, *arguments]
        return subprocess.run(command, input=input, capture_output=True, text=True, env=self.environment)

    def run(self, program, *arguments, input=None):
        command = [PROGRAMS / program, "--kubeconfig", self.kubeconfig, *arguments]
        return run(*command, input=input, env=self.environment)

    def create(self, *objects, options=()):
        return self.run("kubectl", "create", "--filename=-", *options, input=as_list(objects))

    def declare_prometheus_kinds(self):
        """Stand-ins for the Prometheus Operator's definitions, which accept any `spec`."""
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        definitions = [
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{kind.lower()}s.monitoring.coreos.com"},
                "spec": {
                    "group": "monitoring.coreos.com",
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                    "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
                },
            }
            for kind in ("ServiceMonitor", "PrometheusRule")
        ]
        self.create(*definitions)
        self.run("kubectl", "wait", "--for=condition=established", "--all", "customresourcedefinitions")


def as_list(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)})


def decoded(secret):
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


class Release:
    """One release, in a new namespace that enforces the restricted pod security profile."""

    def __init__(self, api, *options, name="flowkeel", namespace=None):
        self.api = api
        self.name = name
        self.namespace = namespace or f"test-{secrets.token_hex(4)}"
        self._options = options
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        api.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace, "labels": labels}}
        )

    def helm(self, action, *options):
        """Returns the notes. A warning from the server is a failure."""
        arguments = [action, self.name, CHART, "--namespace", self.namespace, *self._options, *options]
        done = self.api.attempt("helm", *arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.partition("NOTES:\n")[2]

    def get(self, kinds=KINDS):
        """{kind: {name: object}}, without Helm's own records."""
        listed = self.api.run(
            "kubectl", "get", kinds, "--namespace", self.namespace, "--output=json", "--selector=owner!=helm"
        )
        found = {}
        for each in json.loads(listed)["items"]:
            found.setdefault(each["kind"], {})[each["metadata"]["name"]] = each
        return found

    def add(self, kind, contents):
        """Secrets or ConfigMaps, from {name: {key: text}}."""
        field = "stringData" if kind == "Secret" else "data"
        objects = [
            {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: data}
            for name, data in contents.items()
        ]
        self.api.create(*objects, options=("--namespace", self.namespace))
