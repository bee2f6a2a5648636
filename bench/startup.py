"""How long the server and the command take to start."""

from bench import contenders, report
from bench.report import Target


async def measure_startup(driver, directory):
    with contenders.start_sayso(directory / "starting") as server:
        serving = report.measure_median_ms(server.instance.restart, 7)
    return [
        Target("Start to first answer, ms", None, serving, at_most=1500),
        Target("`sayso --help`, ms", None, report.measure_python_ms("-m", "sayso", "--help"), at_most=300),
    ]
