"""A dress rehearsal: the real commands on generated data in a published data set's shape."""
