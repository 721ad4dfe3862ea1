"""One history for each seed: a conversation or two on one store and one world, and all that befalls them."""

from itertools import count

from simulation.conversations import people
from simulation.conversations.agent import Agent
from simulation.conversations.configuration import random_configuration
from simulation.conversations.process import Chat, Process
from simulation.conversations.session import Session
from simulation.history import Chronicle
from simulation.judge.complaints import require
from simulation.world import World

_LONGEST = 600  # moves in which all must come to rest, once there is no more trouble
# How often each comes, against 10 for plain progress. A history has only some of them, and so more of each.
_UPSETS = {
    "change_the_world": 1,
    "change_a_standing": 0.7,
    "crash": 0.5,
    "reconfigure": 0.5,
    "wait_long": 0.4,
    "resume": 0.3,
    "submit_a_plan": 0.4,
    "speak": 0.2,
    "lift": 0.4,
    "roll_back": 0.3,
    "cancel": 0.05,
}


class ConversationHistory(Chronicle):
    def __init__(self, seed):
        self._numbers = count(1)
        super().__init__(seed, World(), _UPSETS)

    def _unfold(self):
        random = self.random
        self.configuration = random_configuration(random)
        self.note("world", self.configuration)
        self.chats = [Chat(self, f"chat{number + 1}") for number in range(random.choice([1, 1, 2]))]
        self.agents = {chat: Agent(self, chat) for chat in self.chats}
        self.processes = [self._new_process() for _ in range(random.choice([2, 2, 3]))]
        self._at_once = random.choice([1, 2, 4])
        for name in random.choices([None, *self._upsets], [10, *self._upsets.values()], k=random.choice([30, 50, 80])):
            if name:
                getattr(self, f"_{name}")(self._some_log())
            else:
                self._progress()
        self._settle()
        thoroughly = random.random() < 0.15
        for chat in self.chats:
            chat.judge.at_rest([process.logs[chat] for process in self.processes], thoroughly=thoroughly)

    def _new_process(self):
        return Process(self, f"p{next(self._numbers)}", self.configuration)

    def _some_log(self, chat=None):
        return self.random.choice(self.processes).logs[chat or self.random.choice(self.chats)]

    def _progress(self):
        random, log = self.random, self._some_log()
        busy = [process for process in self.processes if process.work]
        if log.chat.judge.ledger.open and random.random() < 0.3:
            people.answer(log)
        elif sum(len(process.work) for process in busy) < self._at_once + (random.random() < 0.1):
            agent = self.agents[log.chat]
            log.process.work.append(agent.call(log, agent.next_wish()))
            log.process.advance()
        else:
            random.choice(busy).advance()

    def _settle(self):
        """People answer, and agents repeat each call until it has an outcome."""
        self.trouble = 0
        self.note("world", "the trouble is over")
        for process in self.processes:
            process.configuration = self.configuration
        for _ in range(_LONGEST):
            if busy := [process for process in self.processes if process.work]:
                self.random.choice(busy).advance()
            elif not any(self._prod(self._some_log(chat)) for chat in self.chats):
                return
        require(False, "every call comes to an outcome")

    def _prod(self, log):
        """Returns whether the conversation had anything left to do."""
        people.look_again(log)
        state, agent = log.state, self.agents[log.chat]
        wishes = [wish for wish in agent.wishes if not wish.is_over]
        if state.requests.open:
            people.answer(log)
        elif state.undo.queue or (state.calls.unknown and not wishes):
            self._resume(log)
        elif wishes:
            log.process.work.append(agent.call(log, wishes[0]))
        else:
            return False
        return True

    # Upsets

    def _change_the_world(self, log):
        self.note("world", self.world.change_from_outside(self.random))

    def _change_a_standing(self, log):
        self.note("world", self.world.change_standing(self.random))

    def _crash(self, log):
        log.process.kill()
        self.processes[self.processes.index(log.process)] = self._new_process()

    def _reconfigure(self, log):
        name, self.configuration = self.configuration.changed(self.random)
        self.drew(f"a change of {name}")
        self.note("world", self.configuration)
        for process in self.processes:
            if not process.work:  # the others are still the old deployment
                process.configuration = self.configuration

    def _wait_long(self, log):
        self.clock.elapsed += self.random.choice([30, 80, 600])

    def _resume(self, log):
        people.look_again(log)
        log.process.work.append(Session(log).resume())

    def _submit_a_plan(self, log):
        self.agents[log.chat].submit_a_plan(log)

    def _speak(self, log):
        people.speak(log)

    def _lift(self, log):
        people.lift(log)

    def _roll_back(self, log):
        if people.roll_back(log):
            self._resume(log)

    def _cancel(self, log):
        people.cancel(log)
