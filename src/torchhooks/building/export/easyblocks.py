"""Takes torchhooks' own easyblocks and their parameters out of an easyconfig."""

import ast

from .editing import Text, comment

_STANDARD = {"TorchExtension": "PythonPackage", "TorchBundle": "PythonBundle"}
_PARAMETER = "torchhooks_"


def use_standard_easyblocks(text: Text) -> None:
    while _change_one(text):
        pass


def _change_one(text: Text) -> bool:
    for node in ast.walk(text.tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value in _STANDARD:
            was = node.value
            text.replace(node, text.source(node).replace(was, _STANDARD[was]))
            text.insert_before(node, comment(f"EasyBuild's own easyblock, since {was} needs torchhooks", 0))
            return True
        if isinstance(node, ast.Assign) and (name := getattr(node.targets[0], "id", "")).startswith(_PARAMETER):
            text.remove(node, comment(f"{name} is gone: it is a parameter of torchhooks' easyblocks only", 0))
            return True
        if not isinstance(node, ast.Dict):
            continue
        for index, key in enumerate(node.keys):
            if isinstance(key, ast.Constant) and str(key.value).startswith(_PARAMETER):
                text.remove_key(node, index)
                return True
    return False
