"""The second stage: from one definition to its plan, without looking at anything that it calls."""
