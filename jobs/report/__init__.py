"""The nightly report: experiments that test the claims of the paper, their history, and the page."""
