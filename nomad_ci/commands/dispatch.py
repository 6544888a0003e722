"""Runs a command line. It is the one place where errors become text and exit codes."""

import contextlib
import dataclasses
import gc
import importlib
import io
import os
import signal
import sys
import traceback

from nomad_ci.commands.arguments import COMMANDS, parse_options
from nomad_ci.core.options import CHANGING_THE_CLUSTER, Options
from nomad_ci.core.problems import Failure, Problem, exit_code
from nomad_ci.core.results import Report
from nomad_ci.report.text import Text, wants_colour

_INTERRUPTED = 130


def run_command_line(argv: list[str]) -> int:
    options = parse_options(argv)
    _prepare_process()
    try:
        report = _announced(options) if options.command in CHANGING_THE_CLUSTER else _run(options)
        if report:
            _print(report, options.format)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("Interrupted. Nothing is lost: run it again to carry on.", file=sys.stderr)
        return _INTERRUPTED
    except OSError as error:  # whatever reads our output has gone, or its disk is full
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            print(f"error: cannot write the output: {error.strerror}", file=sys.stderr)
        return 1
    gc.freeze()  # spares the interpreter a last collection
    if not report:
        return 0
    return exit_code(report.problems)


def _prepare_process() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # how a cancelled workflow ends
    sys.setrecursionlimit(4000)  # room for input that is nested right up to our own limits
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _announced(options: Options) -> Report:
    from nomad_ci.commands import notify  # the hook imports no client for the network

    def perform() -> Report:
        report = _run(options)
        assert report
        return report

    return notify.announcing(options.command, options.env, perform)


def _run(options: Options) -> Report | None:
    try:
        # Only the command's own module is loaded, so that the hook never imports a client for Nomad or GitHub.
        module = importlib.import_module(f"nomad_ci.commands.{COMMANDS[options.command].module}")
        report: Report | None = module.run(options)
        return report
    except Failure as error:
        problems = error.problems
    except BrokenPipeError:
        raise
    except OSError as error:
        problems = (_io_problem(error),)
    except Exception as error:
        problems = (_bug(error),)
    return Report("error", general=problems)


def _io_problem(error: OSError) -> Problem:
    path = error.filename
    if path:
        path = os.fsdecode(path)
        with contextlib.suppress(ValueError):  # it is on another drive
            path = os.path.relpath(path).replace(os.path.sep, "/")
    return Problem("io", error.strerror or str(error), "Check the disk's space and permissions, then run again.", path)


def _bug(error: Exception) -> Problem:
    """Says where, not what: an exception's text could hold a secret."""
    if os.environ.get("NOMAD_CI_TRACEBACK"):
        traceback.print_exception(error)
    frame = [frame for frame in traceback.extract_tb(error.__traceback__) if "nomad_ci" in frame.filename][-1]
    message = f"nomad-ci hit a bug: {type(error).__name__} in {os.path.basename(frame.filename)}, line {frame.lineno}"
    return Problem("bug", message, "Please report it. NOMAD_CI_TRACEBACK=1 prints the details, which may hold secrets.")


def _print(report: Report, output_format: str) -> None:
    if output_format == "text" and report.kind == "init":  # it ends with its next steps
        sys.stderr.write(Text(colour=wants_colour(sys.stderr)).problems(report.problems))
        sys.stderr.flush()
        report = dataclasses.replace(report, general=())
    if output_format == "json":
        from nomad_ci.report import json_output

        sys.stdout.write(json_output.render(report))
    elif output_format == "markdown":
        from nomad_ci.report import markdown

        sys.stdout.write(markdown.render(report))
    else:
        sys.stdout.write(Text(colour=wants_colour(sys.stdout)).report(report))
    sys.stdout.flush()
    has_shown_warnings = output_format != "text" or report.kind == "plan"
    problems = [problem for problem in report.problems if problem.severity == "error" or not has_shown_warnings]
    sys.stderr.write(Text(colour=wants_colour(sys.stderr)).problems(problems))
