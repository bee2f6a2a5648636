"""CEL with strict equality and a step budget.

cel-expr-python parses and type-checks a condition, and computes conversions, arithmetic and time functions. Its own
evaluator is not used on a request: it has no cost limit, truncates strings at a NUL, and copies a whole arg (40 ms for
2 MB) to read one element. `compiler` turns the checked syntax tree into closures that read the request in place.
"""
