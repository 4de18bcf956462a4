"""``croton explain FILE``."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from croton.cli.output import add_report_options, check_targets, report_targets, write_reports
from croton.profiling.loading import load


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", help="Croton's JSON, or text with Theano, Aesara or PyTensor profiles; - for standard input"
    )
    add_report_options(parser)


def run(arguments: Namespace) -> int:
    check_targets(report_targets(arguments), [arguments.file])
    write_reports(load(arguments.file), arguments)
    return 0
