"""One module for each kind of result, whose `page(summary)` lays out its report."""
