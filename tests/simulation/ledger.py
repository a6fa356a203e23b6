"""The world beyond the workers: which effects really happened, under which ids."""

from collections import defaultdict

from flowkeel.model.ids import resumed_run_id
from flowkeel.scheduler.core.ending import TRIGGERS


class Ledger:
    def __init__(self, stage, history):
        self._expect, self._history = stage.expect, history
        self._ids = {}  # by execution
        self._executions = {}  # by effect id
        self._tokens = set()
        self.done = {}  # tasks, by effect id and run
        self.undone = defaultdict(set)  # the ids of inverses, by forward effect id
        self.returned = {}  # the outputs that workers reported, by token

    def handed_out(self, task):
        """Two workers with one token could not be told apart, and one might deny the other's effect."""
        self._history.dispatched(task.token)
        self._expect(task.token not in self._tokens, "a token goes to one worker", task.token)
        self._tokens.add(task.token)
        place = (task.node_id, task.visit, task.item, task.forward_effect_id)
        first_id = self._ids.setdefault((task.run_id, place), task.effect_id)
        self._expect(first_id == task.effect_id, "an execution has one effect id", task.token, place)
        first_run, first_place = self._executions.setdefault(task.effect_id, (task.run_id, place))
        is_same = first_place == place and self._origin(first_run) == self._origin(task.run_id)
        self._expect(is_same, "an effect id names one execution", task.token, first_run, first_place)

    def apply(self, task):
        if not task.forward_effect_id:
            self.done[task.effect_id, task.run_id] = task
            return
        inverses = self.undone[task.forward_effect_id]
        inverses.add(task.effect_id)
        self._expect(len(inverses) == 1, "an effect is undone under one id", task.token)

    def check_accounts(self):
        """Once nothing is owed: each effect is undone, waived by an operator, or rightly kept."""
        rule = "an effect is kept, undone or owed"
        for (effect_id, run_id), task in self.done.items():
            run = self._history.runs[run_id]
            node = run.state.program.by_id[task.node_id].node
            if (node.compensation or node.irreversible) and effect_id not in self.undone:
                self._expect(
                    self._is_accounted_for(run, effect_id), rule, task.token, task.node_id, effect_id
                )
        for run in self._history.runs.values():
            unwind = run.state.unwind
            for entry, undo in zip(unwind.entries, unwind.undos, strict=True) if unwind else ():
                if entry.state == "completed" and not undo.child_id and run.state.publishes:
                    self._expect(undo.forward_effect_id in self.undone, rule, run.run_id, undo.node_id)

    def _is_accounted_for(self, run, effect_id):
        facts = [fact for fact in run.state.effect_facts if fact.effect_id == effect_id]
        if not facts:
            return False
        if run.state.resumed_by:
            heir = self._history.runs.get(run.state.resumed_by)
            return heir is not None and self._is_accounted_for(heir, effect_id)
        unwind = run.state.unwind
        if unwind and effect_id in unwind.ordinals:
            return unwind.terminated or unwind.entries[unwind.ordinals[effect_id]].state == "skipped"
        has_no_inverse = run.state.program.by_id[facts[-1].node_id].node.irreversible
        if facts[-1].unknown and not run.state.stop:
            return False
        return (has_no_inverse and not facts[-1].unknown) or self._may_keep(run)

    def _may_keep(self, run):
        state = run.state
        if state.stop and TRIGGERS[state.stop.cause] in state.program.plan.unwind.triggers:
            return False
        if not state.parent_id:
            return True
        parent = self._history.runs[state.parent_id]
        facts = [fact for fact in parent.state.effect_facts if fact.child_id == run.run_id]
        return bool(facts) and self._is_accounted_for(parent, facts[-1].effect_id)

    def _origin(self, run_id):
        """A resume, and no other fork, may go on with an execution under its source's id."""
        run = self._history.runs.get(run_id)
        is_resume = run and run_id == resumed_run_id(run.state.source_id)
        return self._origin(run.state.source_id) if is_resume else run_id
