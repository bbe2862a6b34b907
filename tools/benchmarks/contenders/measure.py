"""Run a command. Usage: measure.py COMMAND... Prints its times and peak memory as JSON.

On Linux a process starts with its parent's peak, so the parent has to be as small as this.
"""

import json
import resource
import subprocess
import sys
import time

started = time.perf_counter()
status = subprocess.run(sys.argv[1:], check=False).returncode
whole, usage = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(
    "\n"
    + json.dumps({"whole": whole, "cpu": usage.ru_utime + usage.ru_stime, "megabytes": megabytes})
)
sys.exit(status)
