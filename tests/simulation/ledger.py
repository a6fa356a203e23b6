"""The world beyond the workers: which effects really happened, under which ids."""

from collections import defaultdict

from flowkeel.engine.compensation.keeping import KEPT
from flowkeel.engine.compensation.state import NO_COMPENSATION
from flowkeel.engine.lifecycle.ending import TRIGGERS

_ENDS = ("node.completed", "node.failed", "node.cancelled", "flowkeel.item-completed")


def _unwind(run):
    return run.state.compensation or NO_COMPENSATION


def _is_doubt(fact):
    return fact.unknown or (fact.child_id and fact.child_status != "completed")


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
        if run := self._history.runs.get(task.run_id):
            is_found = task.effect_id in _unwind(run).findings and not task.forward_effect_id
            self._expect(not is_found, "what an operator found is not run again", task.token)
            if task.forward_effect_id:
                self._check_not_kept(run, task)

    def _check_not_kept(self, run, task):
        rule = "nothing undoes what was kept"
        self._expect(
            not self._was_kept(run, task.forward_effect_id, task.node_id, task.visit), rule, task.token
        )

    def _was_kept(self, run, effect_id, node_id, visit):
        """By the run's events. A fact that is left says that the outcome was unknown, or came later."""
        place = (node_id, visit)
        ended = [
            each.sequence
            for each in run.events
            if each.type in _ENDS and (each.node_id, each.payload.get("x-visit", 0)) == place
        ]
        return any(
            each.type == KEPT
            and each.private["visits"].get(node_id, -1) >= visit
            and each.sequence > ended[-1]
            for each in run.events
            if ended
        ) and not any(fact.effect_id == effect_id and _is_doubt(fact) for fact in run.state.effect_facts)

    def has_happened(self, run, doubt):
        """What an operator would find downstream."""
        if doubt.of_undo:
            return _unwind(run).undos[doubt.ordinal].forward_effect_id in self.undone
        return any(effect_id == doubt.effect_id for effect_id, _ in self.done)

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
            node = run.state.program.by_id[task.node_id].spec
            if (node.compensation or node.irreversible) and effect_id not in self.undone:
                is_accounted_for = self._is_accounted_for(run, effect_id, task.node_id, task.visit)
                self._expect(is_accounted_for, rule, task.token, task.node_id, effect_id)
        for run in self._history.runs.values():
            unwind = run.state.compensation
            for entry, undo in zip(unwind.entries, unwind.undos, strict=True) if unwind else ():
                if entry.state == "completed" and not undo.child_id and run.state.publishes:
                    self._expect(undo.forward_effect_id in self.undone, rule, run.run_id, undo.node_id)

    def _is_accounted_for(self, run, effect_id, node_id, visit):
        unwind = _unwind(run)
        facts = [fact for fact in run.state.effect_facts if fact.effect_id == effect_id]
        if unwind.findings.get(effect_id, "") is None:  # it was on its way when an operator looked
            return True
        if not facts:
            return self._was_kept(run, effect_id, node_id, visit)
        if run.state.resumed_by:
            successor = self._history.runs.get(run.state.resumed_by)
            return successor is not None and self._is_accounted_for(successor, effect_id, node_id, visit)
        if effect_id in unwind.ordinals:
            entry = unwind.entries[unwind.ordinals[effect_id]]
            covers_a_child = facts[-1].child_id and entry.kind == "inverse" and entry.state == "completed"
            return unwind.terminated or entry.state == "skipped" or covers_a_child
        has_no_inverse = run.state.program.by_id[facts[-1].node_id].spec.irreversible
        is_unknown = facts[-1].unknown and effect_id not in unwind.findings
        if is_unknown and not run.state.stop:
            return False
        return (has_no_inverse and not is_unknown) or self._may_keep(run)

    def _may_keep(self, run):
        state = run.state
        if state.stop and TRIGGERS.get(state.stop.cause) in state.program.plan.compensation.triggers:
            return False
        if not state.parent_id:
            return True
        parent = self._history.runs[state.parent_id]
        if run.run_id in _unwind(parent).kept_children:
            return True
        facts = [fact for fact in parent.state.effect_facts if fact.child_id == run.run_id]
        return bool(facts) and self._is_accounted_for(
            parent, facts[0].effect_id, facts[0].node_id, facts[0].visit
        )

    def _origin(self, run_id):
        """A resume, and no other fork, may go on with an execution under its source's id."""
        run = self._history.runs.get(run_id)
        source = run and self._history.runs.get(run.state.source_id)
        return self._origin(source.run_id) if source and source.state.resumed_by == run_id else run_id
