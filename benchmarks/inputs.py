"""The files that the benchmarks read. Generated ones are kept in build/benchmarks."""

import gzip
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import meshir

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "build" / "benchmarks"
_LAYERS = {"3k": 6, "10k": 20, "30k": 60}


class Inputs:
    def __init__(self, data: Path | None) -> None:
        self.data = data

    def saved(self, name: str, make: Callable[[], str]) -> Path:
        path = FOLDER / f"{name}.mlir"
        if not path.exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            path.write_text(make())
        return path

    def model(self, size: str, variant: str = "") -> Path:
        """A train step of about "3k", "10k" or "30k" ops; "distinct", "debug_info" or "generic"."""

        def make() -> str:
            if variant == "generic":
                return meshir.parse(self.model(size).read_text()).to_text(generic=True)
            options = {variant: True} if variant else {}
            return str(import_module("jax_models").train_step(_LAYERS[size], **options))

        return self.saved(f"train_{size}_{variant}".rstrip("_"), make)

    def mixed_model(self) -> Path:
        """A train step of about 10k ops, whose layers differ in kind and width."""
        return self.saved("mixed", lambda: str(import_module("mixed_model").train_step(36)))

    def forward_pass(self) -> Path:
        return self.saved("forward", lambda: str(import_module("jax_models").forward_pass()))

    def small_models(self) -> list[Path]:
        """Those of the data folder, or else the samples."""
        return sorted(
            (self.data / "models/small" if self.data else ROOT / "samples").glob("*.mlir")
        )

    def large_models(self) -> list[Path]:
        return [self.large_model(size) for size in _LAYERS]

    def large_model(self, size: str) -> Path:
        """That of the data folder, or else the generated train step."""
        path = self.data and next(self.data.glob(f"models/large/*_{size}.mlir.gz"), None)
        return self._unpacked(path) if path else self.model(size)

    def real_models(self) -> list[Path]:
        """Those of the data folder, or else two generated train steps."""
        if self.data is None:
            return [self.model("3k"), self.mixed_model()]
        return list(map(self._unpacked, sorted(self.data.glob("models/real/*.mlir.gz"))))

    def _unpacked(self, path: Path) -> Path:
        name = path.name.partition(".")[0]
        return self.saved(name, lambda: gzip.decompress(path.read_bytes()).decode())
