"""The `rewardsmith` command, and the entry point of the scripts in `stages/`."""


def main() -> None:
    from rewardsmith.cli.commands import app
    from rewardsmith.cli.console import console

    with console():
        app(prog_name="rewardsmith")


def stage(name: str) -> None:
    """Runs a DVC stage in the working folder. Its one argument is read from the command line."""
    from rewardsmith.cli.console import console
    from rewardsmith.cli.dvc import run

    with console():
        run(name)
