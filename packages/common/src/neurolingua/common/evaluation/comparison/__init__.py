"""The ``compare`` command: from run folders to a table and a page. It needs no torch."""
