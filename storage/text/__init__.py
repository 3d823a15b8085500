"""Tables written as lines of text: CSV, TSV and LIBSVM."""
