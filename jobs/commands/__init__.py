"""The commands of `fitonce`. Each imports what it needs when it runs, so that help comes at once."""
