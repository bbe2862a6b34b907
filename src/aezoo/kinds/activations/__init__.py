"""A network's activations: rows of numbers in shards on disk, which may be larger than memory.

`shards` reads the files, and `reading` finds them and makes samples of them.
"""
