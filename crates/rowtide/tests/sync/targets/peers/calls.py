"""Lets a test call a script's functions: one line of JSON in, one out."""

import json
import sys
import traceback


def printable(value):
    return value.hex() if isinstance(value, bytes) else str(value)


def serve(functions):
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            answer = {"result": functions[name](*arguments)}
        except Exception:  # noqa: BLE001
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer, default=printable), flush=True)
