from argparse import Namespace

from bench.cli.copies import copy_database, new_file
from bench.cli.options import open_data
from storage.records import now


def main(arguments: Namespace) -> int:
    home = open_data(arguments)
    with new_file(arguments.file or f"inferwatch-{now():%Y%m%d-%H%M%S}.duckdb", home, force=arguments.force) as partial:
        copy_database(home, partial)
    return 0
