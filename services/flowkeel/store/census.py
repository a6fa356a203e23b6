from flowkeel.store.run_counts import AttentionCount as NeedyRuns
from flowkeel.store.run_counts import OpenRuns, open_runs
from flowkeel.store.run_counts import attention_counts as needy_runs

__all__ = ["NeedyRuns", "OpenRuns", "needy_runs", "open_runs"]
