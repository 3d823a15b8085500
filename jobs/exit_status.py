"""What the command's exit status means, where it is not 0."""

FAULT = 2  # In the call or the data.
DOUBT = 3  # A result that is partial, unconverged or too far from the exact fit.
INTERRUPTED = 130
