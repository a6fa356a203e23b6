from itertools import product

from flowkeel.model import ids

RUN = ids.requested_run_id("shop", "a" * 16)


def test_derived_ids_are_distinct_well_formed_and_stay_in_their_tenant():
    executions = list(product(["a", "a.1", "A", "a/b", "😀"], [0, 1, 11], [None, 0, 1]))
    made = [
        RUN,
        ids.resumed_run_id(RUN),
        ids.keyed_run_id("shop", RUN),
        ids.scheduled_run_id("shop", "order", "daily", 0),
        ids.scheduled_run_id("shop", "order", "daily", 1),
        *(ids.child_run_id(RUN, *execution) for execution in executions),
        *(ids.effect_id(RUN, *execution) for execution in executions),
        *(ids.compensation_effect_id(RUN, ids.effect_id(RUN, "a", 0, None), ordinal) for ordinal in (0, 1)),
    ]
    assert len(set(made)) == len(made)
    for each in made:
        assert ids.tenant_of(each) == "shop"
        assert ids.OPAQUE_PATTERN.fullmatch(each.removeprefix("shop/"))


def test_a_key_names_one_run_in_each_tenant():
    assert ids.keyed_run_id("a", "key") == ids.keyed_run_id("a", "key")
    assert ids.keyed_run_id("a", "key")[2:] != ids.keyed_run_id("b", "key")[2:]


def test_request_ids_sort_by_time_and_reach_every_partition():
    made = [ids.new_request_id(now_ms) for now_ms in range(2000)]
    assert made == sorted(made)
    assert all(map(ids.REQUEST_ID_PATTERN.fullmatch, made))
    assert set(map(ids.partition_of, made)) == set(range(ids.PARTITIONS))


def test_a_token_names_its_run():
    assert ids.run_of_token(ids.task_token(RUN, 3)) == RUN
    assert ids.task_token(RUN, 3) != ids.task_token(RUN, 4)
