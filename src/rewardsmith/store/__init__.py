"""Where results are kept: a search's own folder (`workspace`), and the `cache` that a project's searches share."""
