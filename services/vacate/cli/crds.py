"""`vacate crds`."""

from importlib.resources import files

import typer


def crds() -> None:
    """Print the CRDs that mode crd needs, for `kubectl apply -f -`."""
    for file in sorted((files("vacate.kube") / "crds").iterdir(), key=lambda file: file.name):
        typer.echo(f"---\n{file.read_text(encoding='utf-8')}", nl=False)
