"""Runs a job on one machine: `launch` starts and follows `process`, which holds NVFlare's simulator."""
