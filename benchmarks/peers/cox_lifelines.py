"""Usage: cox_lifelines.py FILE. Times lifelines on the table there by CPU time, and prints JSON."""

import json
import sys
import time

import pandas as pd
from lifelines import CoxPHFitter

table, times = pd.read_csv(sys.argv[1]), []
for _ in range(2):
    start = time.process_time()
    fit = CoxPHFitter().fit(table, "time", "status")
    times.append(time.process_time() - start)
print(json.dumps({"seconds": min(times), "theta": fit.params_.tolist()}))
