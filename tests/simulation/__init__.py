"""Production replicas on a fake clock, store and network. A seed decides everything that happens.

python -m tests.simulation --seeds 10000         many seeds
python -m tests.simulation --first 42 --trace    one seed, step by step
"""
