"""`python -m fitonce` is the `fitonce` command."""

from fitonce.jobs.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
