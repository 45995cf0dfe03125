"""The command line: argument parsing and printing.

A command is a typed function that `main.COMMANDS` lists, and its docstring is its `--help` text. A parameter
whose type is a dataclass stands for all the fields of that class, which is how commands share options.
Commands import their implementation when they run, so that `fedasr --help` loads no large library.
"""
