"""The machinery that only one published method needs, in one folder for each paper.

A method itself is a preset in `config/presets/`, and its settings can be mixed with any other's. The core imports
nothing from here: it finds these parts and hooks through `plugins.py`. Eureka and ERA need no folder.
"""
