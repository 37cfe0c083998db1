import json
from argparse import Namespace
from datetime import datetime

from bench.cli.options import open_data
from bench.cli.terminal import print_table
from bench.service.client import Client, find_service
from bench.spec.display import when
from bench.spec.errors import RunError


def main(arguments: Namespace) -> int:
    home = open_data(arguments)
    if not (client := home if isinstance(home, Client) else find_service(home)):
        raise RunError("No service is running here, so there are no workers. Start one, or name one with --service.")
    route = ("DELETE", f"/workers/{arguments.forget}") if arguments.forget else ("GET", "/workers")
    workers = client.call(*route)["workers"]
    if arguments.json:
        print(json.dumps(workers, indent=2))
        return 0
    rows = []
    for each in workers:
        away = each["away_since"] and f"away since {when(datetime.fromisoformat(each['away_since']))}"
        state = away or (f"running {', '.join(each['running'])}" if each["running"] else "idle")
        rows.append(
            (
                each["name"],
                state,
                "; ".join(each["kinds"]),
                str(len(each["gpus"])),
                ",".join(each["tags"]),
                each["version"],
            )
        )
    print_table(("worker", "state", "hardware", "GPUs", "tags", "version"), rows, numeric=(3,))
    return 0
