"""The `tilenas` command: arguments in, text out. Only the chosen command's module is imported."""

import importlib
import os
import re
import signal
import sys
from collections.abc import Sequence

import tilenas
from tilenas.utils.errors import InputError

# name -> (function, summary)
COMMANDS = {
    "run": ("experiment:run", "search, retrain, and compare with the baselines"),
    "search": ("experiment:search", "search and retrain only"),
    "train": ("experiment:train", "train one baseline or genotype"),
    "evaluate": ("experiment:evaluate", "score a trained model on another task"),
    "leaderboard": ("cli.output:print_leaderboard", "print the table of finished runs"),
    "report": ("report:report", "write a self-contained HTML page about finished runs"),
    "export": ("export:export", "write a run's genotype, drawing or model"),
    "predict": ("predict:predict", "label a file of designs"),
    "probe": ("probe:probe", "compare a model's class boundary with the true one"),
    "sweep": ("sweep:sweep", "run a grid of runs, here or on Slurm"),
    "data list": ("data:list_tasks", "list the built-in tasks"),
    "data show": ("data:show", "describe a task and draw some of its designs"),
    "data make": ("data:make", "simulate metasurfaces"),
    "data fetch": ("data:fetch", "download SUTD-PRCM, or import a copy"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    # A scheduler's SIGTERM unwinds like Ctrl-C, so that temporary files and locks are released.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # By default OpenMP's idle threads spin for so long that one busy core slows training many times over.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    try:
        _dispatch_command(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        print("tilenas: stopped; the same command continues from here", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        has_filename = isinstance(error, OSError) and error.filename and error.strerror
        message = f"{error.filename}: {error.strerror}" if has_filename else str(error)  # type: ignore[union-attr]
        print(f"tilenas: {' '.join(message.split())}", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        # torch reports a failed allocation as a RuntimeError.
        if isinstance(error, RuntimeError) and not re.search(
            "can't allocate memory|out of memory", str(error)
        ):
            raise
        print(
            "tilenas: out of memory; use fewer designs, a smaller model or a smaller batch", file=sys.stderr
        )
        return 1
    return 0


def _dispatch_command(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        print(tilenas.__version__)
        return
    if arguments[:1] in ([], ["-h"], ["--help"]) or arguments in (
        ["data"],
        ["data", "-h"],
        ["data", "--help"],
    ):
        print(f"usage: tilenas COMMAND [--help] ...\n\n{(tilenas.__doc__ or '').splitlines()[0]}\n")
        print("\n".join(f"  {name:<13}{summary}" for name, (_, summary) in COMMANDS.items()))
        return
    name_length = 2 if arguments[0] == "data" else 1
    name = " ".join(arguments[:name_length])
    if name not in COMMANDS:
        raise InputError(f"unknown command {name!r}; choose from {', '.join(COMMANDS)}")

    from tilenas.cli.arguments import parse_arguments
    from tilenas.cli.output import configure_progress, configure_stdout, print_result

    configure_stdout()
    module, attribute = COMMANDS[name][0].split(":")
    function = getattr(importlib.import_module(f"tilenas.{module}"), attribute)
    values = parse_arguments(f"tilenas {name}", function, arguments[name_length:])
    configure_progress()
    print_result(function(**values))
