"""Runs what the API server holds as local processes, in place of a container engine.

A pod gets its command, variables, mounted files and probes from its Deployment. Only two things are
changed: addresses become loopback ports, and mount paths move into a folder of the pod's own.
"""

import itertools
import re
import socket
import ssl
import time
import urllib.request
from contextlib import suppress

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from flowkeel.wire.channels import DEFAULT_ADDRESS
from tests.deploy.control_plane import decoded
from tests.deploy.network import Balancers, readdress, wait_until
from tests.support.cluster import Process
from tests.support.servers import free_port

POD_IP = "pod.invalid"  # stands for a pod's own address until its ports are known


def matches(selector, labels):
    return selector.items() <= labels.items()


def variables_of(container, objects):
    variables = {}
    for entry in container["env"]:
        source = entry.get("valueFrom", {})
        if reference := source.get("secretKeyRef"):
            value = decoded(objects["Secret"][reference["name"]])[reference["key"]]
        elif reference := source.get("fieldRef"):
            value = {"status.podIP": POD_IP}[reference["fieldPath"]]
        else:
            value = re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], entry["value"])
        variables[entry["name"]] = value
    return variables


class Pod:
    def __init__(self, workload, objects, directory, outside, programs):
        template = workload["spec"]["template"]
        self.spec, self.labels = template["spec"], template["metadata"]["labels"]
        [self.container] = self.spec["containers"]
        self.directory = directory
        self.ready = False
        self._objects = objects
        self._ports = {port["containerPort"]: free_port() for port in self.container["ports"]}
        own = {f"{host}:{port}": local for host in ("0.0.0.0", POD_IP) for port, local in self._ports.items()}
        self._addresses = outside | own
        self._mount()
        self.environment = {
            name: self._local(value) for name, value in variables_of(self.container, objects).items()
        }
        self.environment |= {"PATH": f"{programs}:/usr/bin:/bin:/usr/sbin", "PYTHONPATH": ""}
        command = [*self.container["command"], *self.container.get("args", ())]
        self.process = Process(directory.name, map(self._local, command), directory, self.environment)

    def port(self, port):
        """By its name or its number, either of which the container must declare."""
        named = {each["name"]: each["containerPort"] for each in self.container["ports"]}
        return self._ports[named.get(port, port)]

    def passes(self, probe):
        probe = self.container[probe]
        with suppress(OSError, grpc.RpcError):
            if check := probe.get("grpc"):
                with grpc.insecure_channel(f"127.0.0.1:{self.port(check['port'])}") as channel:
                    request = health_pb2.HealthCheckRequest(service=check["service"])
                    answer = health_pb2_grpc.HealthStub(channel).Check(request, probe["timeoutSeconds"])
                return answer.status == answer.SERVING
            if check := probe.get("httpGet"):
                return self.fetch(check["scheme"], check["port"], check["path"]) is not None
            with socket.create_connection(("127.0.0.1", self.port(probe["tcpSocket"]["port"]))):
                return True
        return False

    def fetch(self, scheme, port, path):
        unchecked = ssl._create_unverified_context()  # as the kubelet's own probes are
        url = f"{scheme.lower()}://127.0.0.1:{self.port(port)}{path}"
        with urllib.request.urlopen(url, timeout=10, context=unchecked) as response:
            return response.read().decode()

    def wait_for(self, probe):
        def settled():
            assert self.process.running, self.process.log
            return self.passes(probe)

        wait_until(settled, lambda: f"{probe} never passed:\n{self.process.log}")

    def delete(self):
        """It stays behind its Service until its probe fails. Returns the exit status."""
        deadline = time.monotonic() + self.spec["terminationGracePeriodSeconds"]
        self.process.terminate(wait=False)
        wait_until(lambda: not self.passes("readinessProbe"), lambda: self.process.log)
        self.ready = False
        status = self.process.wait()
        assert time.monotonic() < deadline, "Kubernetes would have killed it"
        return status

    def exec_environment(self):
        """Inside a pod, the command line's default address is the pod's own port."""
        default_port = int(DEFAULT_ADDRESS.rpartition(":")[2])
        return self.environment | {"FLOWKEEL_ADDRESS": f"127.0.0.1:{self.port(default_port)}"}

    def _mount(self):
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            folder = self.directory / mount["mountPath"].lstrip("/")
            folder.mkdir(parents=True)
            for name, text in self._files(volumes.get(mount["name"], {})).items():
                (folder / name).write_text(text)

    def _files(self, volume):
        if reference := volume.get("configMap"):
            return self._objects["ConfigMap"][reference["name"]]["data"]
        return {
            item["path"]: decoded(self._objects["Secret"][source["secret"]["name"]])[item["key"]]
            for source in volume.get("projected", {}).get("sources", ())
            for item in source["secret"]["items"]
        }

    def _local(self, text):
        mounts = {mount["mountPath"] + "/" for mount in self.container["volumeMounts"]}
        if text.startswith(tuple(mounts - {"/tmp/"})):  # a test's own files are there
            return f"{self.directory}{text}"
        local = readdress(text, self._addresses)
        assert not re.search(r"\.svc:|\.invalid:|0\.0\.0\.0|//nats:", local), f"nothing serves {text}"
        return local


class Kubelet:
    """`outside` maps the HOST:PORT of each server that is not a pod to its loopback port."""

    def __init__(self, release, directory, programs, outside):
        self.release = release
        self.directory = directory
        self.programs = programs
        self.pods = []
        self.addresses = dict(outside)
        self._numbers = itertools.count(1)
        self._balancers = Balancers()
        for name, service in release.get("services")["Service"].items():
            [port] = service["spec"]["ports"]
            address = f"{name}.{release.namespace}.svc:{port['port']}"
            if address not in outside:
                self.addresses[address] = self._balance(service["spec"]["selector"], port["targetPort"])

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for pod in self.pods:
            pod.process.kill()
            print(f"--- {pod.process.name}\n{pod.process.log[-3000:]}")
        self._balancers.close()

    def address(self, component):
        """Of a Service, as `kubectl port-forward` would offer it."""
        prefix = f"{self.release.name}-{component}."
        [port] = (port for address, port in self.addresses.items() if address.startswith(prefix))
        return f"127.0.0.1:{port}"

    def of(self, component):
        return [
            pod for pod in self.pods if pod.ready and pod.labels["app.kubernetes.io/component"] == component
        ]

    def start(self, *components):
        """One new pod for each mention of a component, ready by its own probes."""
        objects = self.release.get()
        started = []
        for component in components:
            deployment = objects["Deployment"][f"{self.release.name}-{component}"]
            folder = self.directory / f"{component}-{next(self._numbers)}"
            started.append(Pod(deployment, objects, folder, self.addresses, self.programs))
            self.pods.append(started[-1])
            started[-1].process.start(wait=False)
        # These two are ready only once a scheduler is.
        for pod in sorted(started, key=lambda pod: pod.container["name"] in ("gateway", "worker")):
            pod.wait_for("startupProbe")
            pod.wait_for("readinessProbe")
            assert pod.passes("livenessProbe")
            pod.ready = True

    def _balance(self, selector, port):
        return self._balancers.add(
            lambda: [pod.port(port) for pod in self.pods if pod.ready and matches(selector, pod.labels)]
        )
