"""Prints the installed version of everything that Flowkeel and its development tools depend on."""

import tomllib
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
groups = (project["dependencies"], *project["optional-dependencies"].values())
waiting = [(line, "") for group in groups for line in group if not line.startswith("flowkeel")]
versions = {}
while waiting:
    line, extra = waiting.pop()
    requirement = Requirement(line)
    name = canonicalize_name(requirement.name)
    if name not in versions and (not requirement.marker or requirement.marker.evaluate({"extra": extra})):
        installed = distribution(name)
        versions[name] = installed.version
        waiting += [(line, extra) for line in installed.requires or () for extra in ("", *requirement.extras)]

print("# The versions that the tests pass with. `make constraints` writes this file.")
for name in sorted(versions):
    print(f"{name}=={versions[name]}")
