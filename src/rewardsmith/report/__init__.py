"""The HTML report of a search: its pages, plots and videos, built from the stored records."""
