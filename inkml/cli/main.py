"""From arguments to an exit status. Each command imports what it needs only when it runs."""

import io
import sqlite3
import sys

from inkml.cli.arguments import HYDRA_COMMANDS, build_parser


def main(arguments: list[str] | None = None) -> int:
    """0 if all was scored, 1 if some input failed, 2 for wrong usage."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does: any file name must be printable
    if arguments and arguments[0] in HYDRA_COMMANDS:
        from inkml.cli.hydra_app import run_hydra

        return run_hydra(arguments[0], arguments[1:])
    options = build_parser().parse_args(arguments)

    from inkml.cli import commands
    from inkml.cli.terminal import printable
    from inkml.records import InputError
    from inkml.settings import SettingsError

    try:
        return (options.run if "run" in options else getattr(commands, options.command))(options)
    except (SettingsError, InputError) as error:
        print(f"inkml: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, SettingsError) else 1
    except BrokenPipeError:
        return 141
    except (OSError, sqlite3.Error) as error:
        print(
            f"inkml: cannot write the output: {error}. The same command resumes once that is mended.", file=sys.stderr
        )
        return 1
    except KeyboardInterrupt:
        print("inkml: interrupted. With --out, the same command resumes.", file=sys.stderr)
        return 130
