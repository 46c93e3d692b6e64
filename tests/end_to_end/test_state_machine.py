"""Runs, rollbacks, takedowns, vacuums, damage and outside commits in any order, against a model of what is live."""

import tempfile
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from nightfuse import NightfuseError
from nightfuse.internal.config.schema import Retention, Spark
from nightfuse.internal.engine.provider import EngineProvider
from nightfuse.internal.integrity.repair import repair
from nightfuse.internal.integrity.verify import FindingKind, verify
from nightfuse.internal.release.rollback import rollback
from nightfuse.internal.release.vacuum import vacuum
from nightfuse.internal.report.release import write_release_report
from nightfuse.internal.store.other_writers import NightInTable, is_foreign_file
from nightfuse.internal.takedowns import enforcement
from tests.support import oracle
from tests.support.damage import flip, truncate
from tests.support.erasing import erase
from tests.support.project import NIGHT, TEXTS, Project
from tests.support.searching import files_holding

NIGHTS = [NIGHT, NIGHT + timedelta(days=1)]
ERASABLE = {"d3": "text of d3", "q0": "What is 0?"}
nights, versions, ks = st.sampled_from(NIGHTS), st.integers(0, 2), st.sampled_from([1, 60])


def runs_of(version):
    return {model: oracle.random_run(seed, queries=3, hits=5, pool=6) for model, seed in (("a", "a"), ("b", version))}


@dataclass
class Night:
    version: int = 0
    stack: list = field(default_factory=list)
    """The (version, k) that is current, on top of those that rollbacks would restore."""
    vacuumed: int = 0
    versions_out: set = field(default_factory=set)
    releases_out: set = field(default_factory=set)
    deleted: set = field(default_factory=set)
    is_changed_by_other_writer: bool = False

    def put_in_order(self):
        self.deleted, self.is_changed_by_other_writer = set(), False

    def expected(self, blocked, erased):
        fused = oracle.rrf(runs_of(self.stack[-1][0]), k=self.stack[-1][1])
        return {
            query: [hit for hit in hits if hit[0] not in self.deleted | blocked]
            for query, hits in fused.items()
            if query not in erased
        }


class StoreMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.project = Project(Path(self.folder.name), EngineProvider(Spark(), None), "local")
        self.nights, self.blocked = {night: Night() for night in NIGHTS}, set()
        self.erased = set()
        self.project.configure(texts=TEXTS)
        self.project.write_texts(questions={f"q{n}": f"What is {n}?" for n in range(3)}, docs=range(6))

    def teardown(self):
        self.folder.cleanup()

    @initialize()
    def begin(self):
        for night in NIGHTS:
            self.write_dumps(night, 0)
            self.run(night, 60, False)

    @rule(night=nights, version=versions)
    def write_dumps(self, night, version):
        self.nights[night].version = version
        for model, run in runs_of(version).items():
            self.project.dump(model, run, night)

    @rule(night=nights, version=versions, k=ks)
    def write_and_run(self, night, version, k):
        self.write_dumps(night, version)
        self.run(night, k, False)

    @rule(night=nights, k=ks, republish=st.booleans())
    def run(self, night, k, republish):
        model = self.nights[night]
        release, state = (model.version, k), self.project.run(night, k=k, republish=republish).state
        if model.stack[-1:] == [release]:
            assert state == (
                ("published" if republish else "changed by another writer")
                if model.is_changed_by_other_writer
                else "up to date"
            )
        elif not republish and (model.version in model.versions_out or release in model.releases_out):
            assert state == "rolled back"
        else:
            assert state == "published"
            model.stack.append(release)
        if state == "published":
            model.put_in_order()
            if model.version in model.versions_out and republish:
                model.versions_out.discard(model.version)
            model.releases_out.discard(release)

    @rule(night=nights, withdraw=st.booleans())
    def roll_back(self, night, withdraw):
        model = self.nights[night]
        withdraws = withdraw or len(model.stack) == 1
        if not model.stack or (not withdraws and len(model.stack) - 2 < model.vacuumed):
            with pytest.raises(NightfuseError, match=r"no current release|removed by vacuum"):
                rollback(self.project.stored, night, withdraw)
            return
        rollback(self.project.stored, night, withdraw)
        model.put_in_order()
        if withdraws:
            model.versions_out |= {version for version, _ in model.stack}
            model.stack, model.vacuumed = [], 0
        elif (undone := model.stack.pop())[0] == model.stack[-1][0]:
            model.releases_out.add(undone)
        else:
            model.versions_out.add(undone[0])

    @rule(doc=st.sampled_from(["d2", "d3"]))
    def block_or_unblock(self, doc):
        if doc in self.erased:
            return
        if doc in self.blocked:
            done = enforcement.unblock(self.project.stored, [doc], False)
        else:
            done = enforcement.block(self.project.stored, [doc], False, None, None)
        done.require_complete()
        self.blocked ^= {doc}
        for model in (model for model in self.nights.values() if model.is_changed_by_other_writer):
            model.deleted.add(doc)

    @rule(name=st.sampled_from(sorted(ERASABLE)))
    def erase_a_document_or_a_query(self, name):
        is_query = name.startswith("q")
        receipt = erase(self.project, name, query=is_query)
        assert receipt.erased == receipt.found
        self.erased.add(name)
        if not is_query:
            self.blocked.add(name)

    @rule(keep_days=st.sampled_from([0, 1]))
    def clean(self, keep_days):
        assert vacuum(self.project.stored, Retention(keep_days=keep_days)).damaged == []
        for model in self.nights.values() if keep_days == 0 else []:
            model.vacuumed = max(len(model.stack) - 1, 0)

    @rule(night=nights, doc=st.sampled_from([None, "d1", "d2"]))
    def commit_from_outside(self, night, doc):
        model, delta = self.nights[night], self.project.snapshot().delta
        if model.stack and doc:
            delta.delete(f"night = '{night}' AND doc_id = '{doc}'")
            model.deleted.add(doc)
        elif model.stack:
            delta.optimize.z_order(["doc_id"], partition_filters=[("night", "=", str(night))])
        model.is_changed_by_other_writer = (
            bool(model.stack) and NightInTable(self.project.snapshot(), night).is_changed()
        )
        model.deleted = model.deleted | self.blocked if model.is_changed_by_other_writer else set()

    @rule(chance=st.randoms(use_true_random=False), cut=st.booleans())
    def damage_and_repair(self, chance, cut):
        """Damage one file that can be repaired, check that no wrong row is served, and repair the store.

        The file is chosen by age, because file names are random and the choice must be repeatable.
        """
        store, mendable = self.project.stored, []
        for night, model in self.nights.items():
            mendable += [
                name
                for name in store.night_files(night)
                if not (is_foreign_file(store, name) or name.endswith(".arrow"))
            ]
            if model.stack[-1:] and model.stack[-1][0] == model.version:
                mendable += [
                    name for lists in self.project.release(night).input_lists.values() for name in lists.buckets
                ]
        paths = sorted((self.project.store / name for name in mendable), key=lambda path: path.stat().st_mtime_ns)
        paths = [path for path in paths if path.stat().st_size]
        path, share = paths[int(chance.random() * 0.999 * len(paths))], chance.random() * 0.999
        truncate(path, int(share * path.stat().st_size)) if cut else flip(path, int(share * path.stat().st_size))
        for night, model in self.nights.items():
            try:
                served = self.project.served(night, range(3))
            except NightfuseError:
                continue
            assert served == model.expected(self.blocked, self.erased)
        assert {finding.kind for finding in repair(store, None, write_release_report)[1]} <= {FindingKind.OTHER_WRITER}

    @invariant()
    def the_reader_and_the_table_have_what_the_model_has(self):
        for night, model in self.nights.items():
            rows = sorted((row["query_id"], row["doc_id"], row["score"]) for row in self.project.rows(night))
            expected = model.expected(self.blocked, self.erased) if model.stack else {}
            assert rows == sorted((query, *hit) for query, hits in expected.items() for hit in hits)
            assert not model.stack or self.project.served(night, range(3)) == expected
        altered = {night for night, model in self.nights.items() if model.is_changed_by_other_writer}
        assert {(finding.kind, finding.night) for finding in verify(self.project.stored)} == {
            (FindingKind.OTHER_WRITER, n) for n in altered
        }

    @invariant()
    def no_file_holds_an_erased_text(self):
        for name in self.erased:
            assert files_holding(self.project.store, ERASABLE[name]) == []


TestStore = StoreMachine.TestCase
TestStore.settings = settings(max_examples=12, stateful_step_count=16, phases=[Phase.generate])
