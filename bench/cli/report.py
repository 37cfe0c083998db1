from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from bench.cli.options import open_config, open_data
from bench.service.client import Client, access
from bench.service.config import local_zone
from bench.service.home import Home
from bench.service.reports import ReportRequest


def main(arguments: Namespace) -> int:
    home = open_data(arguments)
    request = ReportRequest(
        arguments.since, arguments.until, arguments.compare, arguments.margin, arguments.hourly_price
    )
    with access(home) as owner:
        if isinstance(owner, Client):
            html = owner.call("POST", "/report", asdict(request))["html"]
        else:
            html = arguments.render(owner, open_config(arguments, Home.open(arguments.home)), request)
    zone = open_config(arguments, home).zone if isinstance(home, Home) else local_zone()
    covered = request.runs or request.days(zone)
    path = Path(arguments.output or f"inferwatch-{covered[0]}-to-{covered[1]}.html")
    path.write_text(html, encoding="utf-8")
    print(path)
    return 0
