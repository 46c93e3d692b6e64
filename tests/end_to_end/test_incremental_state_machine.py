"""Incremental nights, rollbacks, takedowns and vacuums in any order, against a model of what each night must hold."""

import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from nightfuse.errors import DumpError, NightfuseError
from nightfuse.internal.config.schema import Spark
from nightfuse.internal.engine.provider import EngineProvider
from tests.support import oracle
from tests.support.chain import Chain, night, overlay
from tests.support.erasing import erase
from tests.support.project import TEXTS, Project
from tests.support.searching import files_holding

NUMBERS = range(4)
ERASABLE = {"d3": "text of d3", "q1": "What is 1?"}
later_nights = st.sampled_from(NUMBERS[1:])


def search(seed, queries):
    runs = {model: oracle.random_run(f"{model}{seed}", queries=4, hits=5, pool=6) for model in "ab"}
    return {model: {query: run[query] for query in sorted(queries)} for model, run in runs.items()}


class ChainMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.chain = Chain(Project(Path(self.folder.name), EngineProvider(Spark(), None), "local"))
        self.chain.configure(texts=TEXTS, retention={"keep_days": 0})
        self.questions = {f"q{number}": f"What is {number}?" for number in range(4)}
        self.chain.project.write_texts(questions=self.questions, docs=range(6))
        self.dumps = {}
        # Each night has all the lists of its current release, on top of those that rollbacks would restore.
        self.stacks = {number: [] for number in NUMBERS}
        self.rolled_back, self.blocked, self.erased = set(), set(), set()

    def teardown(self):
        self.folder.cleanup()

    @initialize()
    def begin(self):
        self.deliver_and_run(0, seed=0, queries=self.questions, full=True)
        for number in NUMBERS[1:3]:
            self.deliver_and_run(number, seed=number, queries={f"q{number}"}, full=False)

    @rule(
        number=later_nights,
        seed=st.integers(0, 2),
        queries=st.sets(st.sampled_from(["q0", "q1", "q2"]), max_size=2),
        full=st.sampled_from([False, False, True]),
    )
    def deliver_and_run(self, number, seed, queries, full):
        runs = search(seed, self.questions if full else queries)
        self.chain.deliver(number, runs, full)
        self.dumps[number] = (runs, full)
        self.run(number)

    @rule(number=later_nights)
    def run_again(self, number):
        if number in self.dumps and self.stacks[number - 1]:
            self.run(number)

    def run(self, number):
        runs, full = self.dumps[number]
        stack = self.stacks[number]
        if not full and not self.stacks[number - 1]:
            # An empty dump that is delivered again has the same files, so a night that has published it stays as it is.
            with suppress(DumpError):
                assert self.chain.run(number).state == "up to date"
            return
        lists = runs if full else overlay(self.stacks[number - 1][-1], runs)
        state = self.chain.run(number).state
        if state == "published":
            stack.append(lists)
        elif state == "up to date":
            assert self.expect(stack[-1]) == self.expect(lists)
        else:
            assert state == "rolled back"
            assert number in self.rolled_back

    @rule(number=later_nights)
    def roll_back(self, number):
        try:
            self.chain.api.rollback(night(number))
        except NightfuseError as error:
            assert not self.stacks[number] or "removed by vacuum" in str(error)
            return
        self.stacks[number].pop()
        self.rolled_back.add(number)

    @rule()
    def block_or_unblock(self):
        (self.chain.api.unblock if "d2" in self.blocked else self.chain.api.block)(["d2"])
        self.blocked ^= {"d2"}

    @rule(name=st.sampled_from(sorted(ERASABLE)))
    def erase_a_document_or_a_query(self, name):
        receipt = erase(self.chain.project, name, query=name.startswith("q"))
        assert receipt.erased == receipt.found
        self.erased.add(name)

    @rule()
    def vacuum(self):
        assert self.chain.api.vacuum().damaged == []

    def expect(self, lists):
        rankings = oracle.without(oracle.rrf(lists), *self.blocked, *self.erased)
        return {query: hits for query, hits in rankings.items() if query not in self.erased}

    @invariant()
    def each_night_has_the_lists_that_it_was_published_with(self):
        for number, stack in self.stacks.items():
            assert self.chain.published(number) == (self.expect(stack[-1]) if stack else {})
        assert self.chain.api.verify().findings == []

    @invariant()
    def no_file_holds_an_erased_text(self):
        for name in self.erased:
            assert files_holding(self.chain.project.store, ERASABLE[name]) == []


TestChain = ChainMachine.TestCase
TestChain.settings = settings(max_examples=5, stateful_step_count=14, phases=[Phase.generate])
