"""A contract for import-linter: no package uses a private module, name or attribute of another."""

import ast
from pathlib import Path

from importlinter import Contract, ContractCheck, output

# What river, numba, scikit-learn and the standard library spell with an underscore.
FOREIGN = {
    "_last_step",
    "_supervised",
    "_tags",
    "_multiclass",
    "_wrapped_model",
    "_get_params",
    "_mutable_attributes",
    "_fmt",
    "_replace",
}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_kernels"


def private_uses(root):
    trees = {path: ast.parse(path.read_text()) for path in sorted(root.rglob("*.py"))}
    packages = {path: path.relative_to(root).parent.parts[:1] for path in trees}
    defined = {package: set() for package in packages.values()}
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                defined[packages[path]].add(node.name)
            elif isinstance(getattr(node, "ctx", None), ast.Store):
                defined[packages[path]].add(getattr(node, "attr", getattr(node, "id", "")))
    ours = set().union(*defined.values()) - FOREIGN
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom | ast.Import):
                for alias in node.names:
                    parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                    if parts[0] == root.name and tuple(parts[1:2]) != packages[path]:
                        yield from (f"{path}:{node.lineno} {part}" for part in parts if is_private(part))
            elif isinstance(node, ast.Attribute) and is_private(node.attr):
                is_inherited = isinstance(node.value, ast.Name) and node.value.id == "self"
                is_own = is_inherited or node.attr in defined[packages[path]]
                if node.attr in ours and not is_own:
                    yield f"{path}:{node.lineno} {node.attr}"


class PrivateImports(Contract):
    def check(self, graph, verbose):
        uses = list(private_uses(Path("ocmo")))
        return ContractCheck(kept=not uses, metadata={"uses": uses})

    def render_broken_contract(self, check):
        for use in check.metadata["uses"]:
            output.print_error(use)
