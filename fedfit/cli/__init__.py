"""The command line. Commands import their libraries when they run, so that --help is quick."""


def main() -> None:
    raise NotImplementedError
