"""Loading the node types that a Python file defines."""

import sys
import traceback
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader
from os import PathLike
from pathlib import Path
from types import ModuleType
from zlib import crc32

from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk._nodes import AnyNode, Node, by_type_id


def load_nodes(path: str | PathLike[str]) -> list[AnyNode]:
    """Run the file and return every node at its top level, imported ones included.

    As for a script, its folder goes on `sys.path`, so it can import its neighbours.
    """
    file = Path(path).resolve()
    if not file.is_file():
        found = "a folder" if file.is_dir() else "no such file"
        raise FlowkeelError("validation_error", f"{path}: expected a Python file of nodes, found {found}")
    try:
        nodes = by_type_id(value for value in vars(_run(file)).values() if isinstance(value, Node))
    except (Exception, SystemExit) as error:
        raise FlowkeelError("validation_error", f"{path}{_explain(error, file)}") from error
    if not nodes:
        message = f"{path}: expected at least one function decorated with @node, found none"
        raise FlowkeelError("validation_error", message)
    return list(nodes.values())


def _run(file: Path) -> ModuleType:
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # last, so that a neighbour named `email.py` hides no library
    name = _module_name(file)
    loader = SourceFileLoader(name, str(file))
    spec = spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)  # dataclasses look their module up by name
    try:
        # Not through the bytecode cache, which misses an edit made within the second.
        exec(loader.source_to_code(file.read_bytes(), str(file)), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _module_name(file: Path) -> str:
    """Its own, so that a neighbour that imports it gets the same module, unless another module has that."""
    if file.stem.isidentifier() and file.stem not in sys.modules:
        spec = find_spec(file.stem)
        if spec is None or spec.origin == str(file):
            return file.stem
    return f"flowkeel_nodes_{crc32(bytes(file)):08x}"


def _explain(error: BaseException, file: Path) -> str:
    """`:line: cause`, with the line of the user's file at which it failed."""
    if isinstance(error, SyntaxError) and error.filename == str(file):
        return f":{error.lineno}: {type(error).__name__}: {error.msg}"
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
    ]
    cause = error.message if isinstance(error, FlowkeelError) else f"{type(error).__name__}: {error}"
    return f":{lines[-1]}: {cause}" if lines else f": {cause}"
