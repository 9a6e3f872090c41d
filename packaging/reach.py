"""Prints the files of a staged tree that the agent imports: only they are worth byte-compiling.

The build runs this in an isolated interpreter, so it also fails if the tree lacks a library.
"""

import ast
import importlib
import sys
from pathlib import Path


def deferred_imports(source: Path) -> list[ast.stmt]:
    """The absolute imports inside functions, which importing the module does not run."""
    return [
        node
        for function in ast.walk(ast.parse(source.read_bytes()))
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level)
    ]


def main(lib: Path) -> None:
    sys.path.insert(0, str(lib))
    sources = sorted(path for path in lib.glob("agent/**/*.py") if path.stem != "__main__")
    for source in sources:
        name = ".".join(source.relative_to(lib).with_suffix("").parts)
        importlib.import_module(name.removesuffix(".__init__"))
    for source in sources:
        exec(compile(ast.Module(deferred_imports(source), []), source, "exec"), {})
    loaded = {Path(vars(module).get("__file__") or "") for module in list(sys.modules.values())}
    for path in sorted(loaded | {lib / "__main__.py"}):
        if path.is_relative_to(lib):
            print(path.relative_to(lib))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
