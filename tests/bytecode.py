"""Importing this turns Python's bytecode cache on, here and in every process that the tests start.

Containers often turn it off, and each command would then compile Planrail and its libraries anew.
"""

import os
import sys

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
