"""The kind "series": a table whose rows are steps in time.

`times` reads the column of times, `samples` puts the rows in order, and `clock` lays them on even
steps, which `preparation` hands to a model. `alarms`, `stream` and `explaining` are for its user.
"""
