"""Read, sample, fit, fill and write: what `treb.impute` and the command run.

Start with `job.py`. It opens a `Dataset` (`datasets.py`), whose filled chunks `writing.py` writes.
"""
