"""CEL. The library parses and type-checks it, and supplies its functions.

The tree is evaluated here, since the library stops at 10,000 iterations, does no arithmetic across integers and
doubles, and copies every value that an expression could reach.
"""
