"""Reports."""

from collections.abc import Iterator

from inputs import FOLDER, Inputs
from measure import BIN, Bench, Command, Row, meshir_opt


def rows(bench: Bench, inputs: Inputs) -> Iterator[Row]:
    model, page = inputs.large_model("10k"), FOLDER / "report.html"
    propagate = meshir_opt(model, "--sdy-propagation-pipeline")
    for title, flags in (
        ("", []),
        (" --mesh data=4,model=4", ["--mesh", "data=4,model=4"]),
        (" --html", ["--html", str(page)]),
    ):
        report: Command = [BIN / "meshir", "report", model, *flags]
        yield bench.compare(f"`report{title}`, 10k ops", report, "propagation", propagate)
    yield Row("The size of that page", f"{page.stat().st_size / 2**20:.1f} MiB")
