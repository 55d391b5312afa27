"""Usage: python -m benchmarks [SECTION...]. Prints Markdown tables."""

import importlib
import sys

SECTIONS = [
    "fits",
    "likelihoods",
    "mixed",
    "survival",
    "rounds",
    "interfaces",
    "scale",
    "dashboard",
    "accuracy",
    "coverage",
    "guards",
]

if unknown := set(sys.argv[1:]) - set(SECTIONS):
    sys.exit(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
for section in sys.argv[1:] or SECTIONS:
    print(f"\n## {section}\n", flush=True)
    importlib.import_module(f"benchmarks.{section}").main()
