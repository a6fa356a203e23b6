"""An operator's shell, in which the chart's notes and the manual's commands run as they are written."""

import json
import re
import shlex

from tests.deploy.control_plane import PROGRAMS, ROOT
from tests.deploy.shop import shell

# The verbs that need a kubelet are played here. Every other call is the real program's.
_PRELUDE = """
kubectl() {{
    case $3 in
        exec) test "$4" = deploy/flowkeel-scheduler && shift 5 && env -i {pod} "$@" ;;
        rollout | port-forward) {kubectl} "$1" "$2" get "$([ $3 = rollout ] && echo $5 || echo $4)" >&2 ;;
        *) {kubectl} "$@" ;;
    esac
}}
helm() {{ {helm} "$@"; }}
"""


def commands_in(notes):
    return "\n".join(re.findall(r"^  .*", notes, re.MULTILINE))


class Terminal:
    """Keeps the FLOWKEEL_ variables that a script exports for the next."""

    def __init__(self, kubelet):
        self._kubelet = kubelet
        self.directory = kubelet.directory / "terminal"
        self.directory.mkdir()
        for name in ("helm", "examples"):
            (self.directory / name).symlink_to(ROOT / name)
        self.variables = {"FLOWKEEL_ADDRESS": kubelet.address("scheduler")}

    def run(self, script):
        api = self._kubelet.release.api
        pod = self._kubelet.of("scheduler")[0].exec_environment()
        pod = {name: value for name, value in pod.items() if name.startswith("FLOWKEEL_") or name == "PATH"}
        real = {
            name: f"env -i {_assignments(api.environment)} "
            + shlex.join([str(PROGRAMS / name), "--kubeconfig", str(api.kubeconfig)])
            for name in ("kubectl", "helm")
        }
        remember = "python -c 'import json, os; print(json.dumps(dict(os.environ)))'"
        script = f"{_PRELUDE.format(pod=_assignments(pod), **real)}\n{script}\nwait\n{remember}"
        *printed, exported = shell(
            script, self.directory, self._kubelet.programs, **self.variables
        ).splitlines()
        self.variables = {
            name: value for name, value in json.loads(exported).items() if name.startswith("FLOWKEEL_")
        }
        return "\n".join(printed)


def _assignments(variables):
    return shlex.join(f"{name}={value}" for name, value in variables.items())
