"""One history for each seed: a few runs on one store and one world, and all that befalls them."""

from dataclasses import replace
from random import Random

from planrail.core import events as e
from simulation import people
from simulation.author import Author
from simulation.configuration import REQUESTER, random_configuration
from simulation.extras import random_extras
from simulation.judge.complaints import Complaint, require
from simulation.shell import Shell
from simulation.store import Clock, Store
from simulation.world import World

EXTRAS_EVERY = 7
_LONGEST = 1500  # moves in which runs that meet no more trouble must end
# How often each comes, against 10 for plain progress. A history has only some of them, and so more of each.
_UPSETS = {
    "change_the_world": 2,
    "crash": 0.7,
    "reconfigure": 1.5,
    "wait_long": 0.5,
    "set_the_clock_back": 0.4,
    "amend": 0.7,
    "interrupt": 0.4,
    "cancel": 0.15,
}


def has_extras(seed):
    """Whether its policy has limits, checks and `accept_untrusted`."""
    return seed % EXTRAS_EVERY == 5


class Chronicle:
    """`complaint` is the first that the judge made, if any. `features` names what the history came to include."""

    def __init__(self, seed, world, upsets):
        self.random = random = Random(seed)
        self.world, self.store, self.clock = world, Store(), Clock()
        self.features, self.complaint, self._log = set(), None, []
        self.drew = self.features.add
        self.trouble = random.choice([0.05, 0.2, 0.3, 0.4])
        self._upsets = {name: weight for name, weight in upsets.items() if random.random() < 0.5}
        try:
            self._unfold()
        except Complaint as complaint:
            self.complaint = complaint
        except Exception as error:
            self.complaint = Complaint("nothing raises", repr(error))
            self.complaint.__cause__ = error
        self.store.totals.close()

    def note(self, run, what):
        self._log.append((run, what))

    def lines(self):
        for run, what in self._log:
            if not isinstance(what, e.Turn):
                yield f"{run:5} * {what}"
                continue
            for number, event in enumerate(what.events):
                fields = e.encode(event)
                shown = " ".join(f"{name}={value}" for name, value in fields.items() if name not in _LEFT_OUT)
                yield f"{run:5} {f'{what.at:.3f}' if number == 0 else '':11} {fields['event']} {shown}"


class History(Chronicle):
    def __init__(self, seed):
        self.shells, self._first_plan = [], None
        # These have a Random of their own, so that the other seeds' histories do not depend on them.
        self._for_extras = Random(f"extras {seed}") if has_extras(seed) else None
        super().__init__(seed, World(), _UPSETS)

    def _unfold(self):
        random, configuration = self.random, random_configuration(self.random)
        if self._for_extras:
            configuration = replace(configuration, extras=random_extras(self._for_extras))
        has_keys = bool({"pay", "refund"} & set(configuration.tools))
        for _ in range(random.choice([1, 2, 2, 3] if has_keys or "daily" in configuration.extras else [1] * 9 + [2])):
            self._start(configuration)
            if self._for_extras:
                self.note("world", self.world.change_standing(self._for_extras))
            self._live(random.choice([10, 40, 80]))
            configuration = self.shells[-1].configuration
        self._settle()
        if random.random() < 0.4:
            people.roll_back(shell := random.choice(self.shells))
            self._live(8, shell)
            self._settle()
        for shell in self.shells:
            shell.judge.at_rest(thoroughly=random.random() < 0.1)

    def _start(self, configuration):
        random = self.random
        author = Author(random, configuration.tools, self.drew)
        author.written = 1000 * len(self.shells)
        shell = Shell(self, f"run{len(self.shells) + 1}", configuration, author)
        plan = author.plan() if random.random() < 0.5 else None
        if self.shells:
            self.drew("several runs")
            plan = self._first_plan if random.random() < 0.4 else plan
        self._first_plan = self._first_plan or plan
        self.shells.append(shell)
        self.note(shell.run, configuration)
        permissions = configuration.permissions_of(REQUESTER)
        principal = {"name": REQUESTER, "roles": [], "permissions": permissions, "tenant": "default"}
        inputs = random.choice([None, None, {"limit": 20}, {"strict": "true"}])
        planner = None if plan and random.random() < 0.5 else "random"
        shell.start(e.RunStarted(shell.run, "A goal", principal, plan, inputs, planner=planner, by_name=True))

    def _live(self, moves, shell=None):
        random, main = self.random, shell or self.shells[-1]
        for name in random.choices([None, *self._upsets], [10, *self._upsets.values()], k=moves):
            shell = main if random.random() < 0.85 else random.choice(self.shells)
            if _is_over(main):
                return
            if name:
                getattr(self, f"_{name}")(shell)
            else:
                self._progress(shell, self.trouble)

    def _settle(self):
        for _ in range(_LONGEST):
            if not (left := [shell for shell in self.shells if shell.jobs.stragglers or not _is_over(shell)]):
                return
            self._progress(self.random.choice(left), 0)
        require(False, "every run stops", [shell.run for shell in left])

    def _progress(self, shell, trouble):
        random = self.random
        if random.random() < 0.08:
            shell.jobs.finish_straggler()
        if not shell.is_driven:
            if shell.state.requests.open and not shell.mail:
                people.answer(shell, trouble, everything=random.random() < 0.5)
                if trouble and random.random() < 0.3:
                    return  # so that something may come between an answer and its use
                if not shell.mail and random.random() < 0.6:
                    return  # a resume with nothing new seldom shows anything
            if shell.mail or not _is_over(shell):
                shell.resume(afresh=random.random() < 0.05)
            return
        if shell.state.requests.open and random.random() < 0.15:
            people.answer(shell, trouble)
        if not shell.finish_jobs(trouble, random.choice([1, 1, 3])):
            self.clock.elapsed += 1
            shell.tick()
        elif random.random() < 0.3:
            shell.tick()

    # Upsets

    def _change_the_world(self, shell):
        self.note("world", self.world.change_from_outside(self.random))
        if self._for_extras:
            self.note("world", self.world.change_standing(self._for_extras))

    def _crash(self, shell):
        if shell.is_driven or shell.jobs.stragglers:
            self.drew("a restart")
            shell.crash()

    def _reconfigure(self, shell):
        if not shell.is_driven and not _is_over(shell):
            name, configuration = shell.configuration.changed(self.random)
            if self._for_extras and self._for_extras.random() < 0.3:
                configuration = replace(configuration, extras=random_extras(self._for_extras))
            self.drew(f"a resume changes {name}")
            self.note(shell.run, configuration)
            shell.resume(configuration)

    def _wait_long(self, shell):
        self.clock.elapsed += self.random.choice([30, 600])

    def _set_the_clock_back(self, shell):
        self.drew("the clock is set back")
        self.note("world", "the clock is set back an hour")
        self.clock.offset -= 3600

    def _amend(self, shell):
        people.amend(shell)

    def _interrupt(self, shell):
        shell.interrupt()

    def _cancel(self, shell):
        people.cancel(shell)


_LEFT_OUT = ("event", "setup", "digest", "principal", "sources", "failed_plan", "warnings", "decision", "diff")
_LEFT_OUT += ("inherited",)  # a retry's earlier turns have been shown


def _is_over(shell):
    state = shell.state
    return state.ended and not (shell.is_driven or shell.mail or state.requests.open or state.is_unfinished)
