"""A plan as a file: the page with its data inside, or a Markdown summary."""

import json
from collections.abc import Iterator

from eventplan.domain import events as ev
from eventplan.domain.candidates import display_path
from eventplan.domain.ids import Record
from eventplan.domain.state import PlanState
from eventplan.domain.wording import some
from eventplan.store.log import decoded
from eventplan.store.store import Store
from eventplan.vcs.trees import hash_of
from eventplan.views.markdown import markdown
from eventplan.views.output import pieces
from eventplan.views.page.conflicts import conflict_files
from eventplan.views.page.document import page
from eventplan.views.page.progress import of_pieces
from eventplan.views.page.review import Review, Reviewed, summary
from eventplan.views.page.view import details, earlier_candidate, moment, overview, row, view
from eventplan.views.privacy import Privacy
from eventplan.views.status import to_json
from eventplan.views.verify import verify

# The result comes first, then single subplans, output and earlier moments, until they add up to this.
BUDGET_CHARS = 40_000_000
HIGHLIGHTED_CHARS = 500_000
MAX_MOMENT_DIFFS = 50
_SUMMARY_CHARS = 200
_LEFT_OUT = "Left out, to keep this report small."
_PRIVATE = "Left out: it holds a secret, or lines that only its author's checkout has. `report --private` shows it."


def render(store: Store, plan_id: str, format: str, private: bool) -> str:
    live = store.is_live(plan_id)
    plan = store.load(plan_id)
    verification = verify(store, plan_id)
    if format == "markdown":
        return markdown(store.trees, plan, verifies=verification.ok)
    changes = _Changes(store)
    if not (private or plan.collected):
        changes.privacy = Privacy(store, plan)
    data = {"verification": to_json(verification), **_embedded(store, plan, changes, live)}
    return page(changes.without_private_conflicts(data))


class _Changes:
    """Lists of files, and each distinct file's lines once, until the budget is spent."""

    def __init__(self, store: Store) -> None:
        self.review = Review(store.trees)
        self.budget = BUDGET_CHARS
        self._to_highlight = HIGHLIGHTED_CHARS
        self._trees = store.trees
        self._numbers = dict[object, int]()
        self.lines: list[Record] = []
        self.privacy: Privacy | None = None

    def listed(self, files: list[Reviewed]) -> Record:
        self.review.comparer.learn(pair for file in files if len(file.steps) > 1 for pair in file.pairs)
        self.budget -= _SUMMARY_CHARS * len(files)
        return {"files": [{**summary(file), "lines": self._number(file)} for file in files]}

    def _number(self, file: Reviewed) -> int:
        if (key := (file.change[:4], *file.steps)) not in self._numbers:
            self._numbers[key] = len(self.lines)
            self.lines.append(self._lines(file) if self.budget > 0 else {"hunks": [], "note": _LEFT_OUT})
        return self._numbers[key]

    def _is_private(self, file: Reviewed) -> bool:
        if self.privacy is None:
            return False
        path, old_path, old, new, _ = file.change
        withheld = any(entry and hash_of(entry) in self.privacy.withheld for entry in (old, new))
        return withheld or path in self.privacy.mixed or old_path in self.privacy.mixed

    def without_private_conflicts(self, data: Record) -> Record:
        """A conflict quotes both sides' lines, in every status that has it."""
        hidden = set(map(display_path, self.privacy.mixed)) if self.privacy else set()
        statuses = [data["view"]["status"], *(frame["status"] for frame in data["frames"] if "status" in frame)]
        for status in statuses:
            for conflict in (*status["conflicts"], *status["discarded"]):
                if conflict["path"] in hidden:
                    conflict["hunks"] = []
        for _, files in data["conflicts"]:
            files[:] = [file | {"marked": None} if file["path"] in hidden else file for file in files]
        return data

    def _lines(self, file: Reviewed) -> Record:
        if self._is_private(file):
            return {"hunks": [], "note": _PRIVATE}
        if file.change.hunks:
            self._to_highlight -= sum(self._trees.objects.size(hash_of(entry)) for entry in file.change[2:4] if entry)
        lines = self.review.lines(file, self._to_highlight > 0, context=self.budget > BUDGET_CHARS * 0.75)
        self.budget -= len(json.dumps(lines))
        return lines

    def kept(self, stored: str) -> Record:
        """Whole, so that a search reads all of it, and counts its lines rightly."""
        if (size := self._trees.objects.size(stored)) > self.budget // 2:
            return {"text": "", "note": f"{_LEFT_OUT} `eventplan logs` prints it."}
        self.budget -= size
        return {"text": self._trees.objects.get(stored).decode(errors="replace")}


def _frames(store: Store, final: PlanState, changes: _Changes) -> Iterator[Record]:
    """One for each event, holding the values that the fold changed, so that the slider works from disk."""
    plan = PlanState()
    moment_diffs = 0
    conflicted = False
    for event, fact in store.replay(final.id, plan, final.version):
        frame: Record = {"event": moment(decoded(event))}
        if event.subplan in plan.subplans:
            sub = plan.subplans[event.subplan]
            frame |= {"row": row(sub), "details": details(plan, sub)}
        conflicted = conflicted or isinstance(fact, ev.SubplanConflicted)
        merge = fact if isinstance(fact, ev.SubplanMerged) else None
        if not event.subplan or (merge and merge.discarded) or (conflicted and not isinstance(fact, ev.AgentReported)):
            frame["status"] = overview(plan) | {"pulls": []}
            conflicted = bool(frame["status"]["conflicts"])
        if not final.collected and (
            isinstance(fact, ev.MergeComplete | ev.CandidateOpened) or (merge and merge.changes)
        ):
            moment_diffs += 1
            if moment_diffs <= MAX_MOMENT_DIFFS and changes.budget > BUDGET_CHARS // 2:
                frame["changes"] = changes.listed(changes.review.of_plan(plan))
            else:
                frame["changes"] = {"files": [], "note": "This report keeps no diff for this event."}
        yield frame


def _scopes(store: Store, plan: PlanState, changes: _Changes) -> Iterator[tuple[list[object], Record]]:
    """Each list of files, under its subplan, its rival, and whether it counts from the last candidate."""
    review = changes.review
    yield [None, None, False], changes.listed(review.of_plan(plan))
    if earlier := earlier_candidate(store, plan):
        yield [None, None, True], changes.listed(review.of_plan(plan, earlier))
    for sub in plan.in_plan_order():
        yield [sub.name, None, False], changes.listed(review.of_subplan(plan, sub))
        for rival in sub.spec.rival_names:
            if attempt := sub.attempt_of(rival):
                yield [sub.name, rival, False], changes.listed(review.of_subplan(plan, sub, attempt.number))


def _embedded(store: Store, plan: PlanState, changes: _Changes, live: bool) -> Record:
    subs = plan.in_plan_order()
    scopes = [] if plan.collected else list(_scopes(store, plan, changes))
    stored = [piece for piece in pieces(plan, None) if piece.stored]
    freed = {"text": "", "note": "gc has freed this plan's output."}
    outputs = {name: freed if plan.collected else changes.kept(name) for name in {one.stored or "" for one in stored}}
    unsearched = [one.title for one in stored if "note" in outputs[one.stored or ""]]
    return {
        "view": view(store, plan, live, True) | {"actions": []},
        "frames": list(_frames(store, plan, changes)),
        "scopes": scopes,
        "lines": changes.lines,
        "conflicts": [
            [sub.name, conflict_files(store.trees, plan, sub)] for sub in subs if sub.clash.conflicts and scopes
        ],
        "pieces": [[one.title, one.subplan, one.choice, one.stored] for one in stored],
        "outputs": outputs,
        "unsearched": f"This report lacks the output of {some(unsearched)}." if unsearched else None,
        "progress": of_pieces(store, plan.id, plan.version) if plan.is_split else [],
    }
