"""Speed, as ratios within one run. Use a quiet machine: `make bench`, or `make bench ONLY="profile predict"`."""
