"""Write the types of BlockingClient's methods into the folder that is named. `make gen` runs this.

Type checkers and editors cannot see methods that are made at run time. So each of Client's signatures is
copied into a stub, with its docstring and without `async`.
"""

import ast
import sys
from pathlib import Path

CLIENT = Path(__file__).parents[1] / "services/flowkeel/sdk/_client"
HEADER = "# Generated from flowkeel.sdk._client by `make gen`. Do not edit.\n"


def origins(module: ast.Module, name: str) -> dict[str, str]:
    """Where each name that this module's signatures may use can be imported from."""
    found = {}
    for statement in module.body:
        match statement:
            case ast.ImportFrom(module=str(source), names=aliases):
                found |= {alias.name: source for alias in aliases}
            case ast.ClassDef(name=defined) | ast.Assign(targets=[ast.Name(id=defined)]):
                found[defined] = f"flowkeel.sdk._client.{name}"
    return found


def is_twinned(member: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    is_public_call = isinstance(member, ast.AsyncFunctionDef) and not member.name.startswith("_")
    return is_public_call or member.name == "__init__"


def twin(method: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.stmt:
    method.body = method.body[:1] if ast.get_docstring(method) else [ast.Expr(ast.Constant(...))]
    if isinstance(method.returns, ast.Subscript) and ast.unparse(method.returns.value) == "AsyncIterator":
        method.returns.value = ast.Name("Iterator")
    for defaults in (method.args.defaults, method.args.kw_defaults):
        defaults[:] = [ast.Constant(...) if isinstance(each, ast.Name) else each for each in defaults]
    return ast.parse(ast.unparse(method).removeprefix("async ")).body[0]


def stub() -> str:
    calls = ast.parse("class BlockingCalls: ...").body[0]
    calls.body, imports = [], set()
    for path in sorted(CLIENT.glob("*.py")):
        module = ast.parse(path.read_text())
        sources = origins(module, path.stem) | {"Iterator": "collections.abc"}
        classes = [each for each in module.body if isinstance(each, ast.ClassDef)]
        for member in (member for each in classes for member in each.body):
            if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef) and is_twinned(member):
                calls.body.append(twin(member))
                used = {each.id for each in ast.walk(calls.body[-1]) if isinstance(each, ast.Name)}
                imports |= {f"from {sources[name]} import {name}" for name in used & sources.keys()}
    return "\n".join([HEADER, *sorted(imports), "", ast.unparse(calls), ""])


if __name__ == "__main__":
    Path(sys.argv[1], "flowkeel/_blocking_calls.pyi").write_text(stub())
