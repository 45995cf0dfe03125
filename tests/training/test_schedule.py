from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from fl_app.training.recipe import Recipe
from fl_app.training.schedule import plan_round


@settings(derandomize=True, max_examples=60, deadline=None)
@given(utterance_count=st.integers(10, 60), tenths=st.integers(1, 25), batch_size=st.integers(1, 32))
def test_fractional_epochs_continue_across_rounds(utterance_count, tenths, batch_size):
    recipe = Recipe(epochs=tenths / 10, batch_utterances=batch_size)
    steps = [step for number in range(1, 11) for step in plan_round(recipe, utterance_count, number, 10, 3)]
    indices = [index for step in steps for index in step.indices]
    assert Counter(indices) == dict.fromkeys(range(utterance_count), tenths)
    assert sorted(indices[:utterance_count]) == list(range(utterance_count))
    assert all(1 <= len(step.indices) <= batch_size for step in steps)
    assert len({step.seed for step in steps}) == len(steps)


def test_one_schedule_spans_the_run_unless_the_job_restarts_it():
    def list_learning_rates(**options):
        recipe = Recipe(epochs=1, batch_utterances=1, learning_rate=8, warmup_share=0.2, **options)
        return [step.learning_rate for number in (1, 2) for step in plan_round(recipe, 5, number, 2, 0)]

    assert list_learning_rates() == [4, 8, 8, 7, 6, 5, 4, 3, 2, 1]
    assert list_learning_rates(restart_each_round=True) == [8, 8, 6, 4, 2] * 2


def test_every_round_has_a_step():
    assert all(plan_round(Recipe(epochs=0.001), 5, number, 10, 0) for number in range(1, 11))
