"""`python -m paceloop_tools` is the `paceloop` command."""

from paceloop_tools.entry import main

if __name__ == "__main__":
    main()
