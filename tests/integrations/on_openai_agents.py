import asyncio
import json

from agents import Agent, FunctionTool, RunConfig, RunContextWrapper, Runner, RunState, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from guarded import Driver, Stop


class OnOpenAIAgents(Driver):
    framework, can_pause_again = "openai_agents", False

    @staticmethod
    def tool(function):
        return function if isinstance(function, FunctionTool) else function_tool(function, strict_mode=False)

    @staticmethod
    def from_schema(function, schema):
        async def invoke(_, text):
            return function(**json.loads(text))

        return FunctionTool(function.__name__, "A tool.", schema, invoke, strict_json_schema=False)

    @staticmethod
    def with_deps(use):
        def whoami(ctx: RunContextWrapper, greeting: str) -> str:
            return use(ctx.context, greeting)

        return whoami

    def build(self, tools):
        self.tools = [*map(self.tool, tools)]

    def agent(self, conversation):
        model = ScriptedModel([ModelStep.respond(self._reply) for _ in range(len(self.turns) + 1)])
        return Agent(name="support", tools=self.guard.wrap(self.tools, conversation=conversation), model=model)

    def _reply(self, asked):
        self.seen = [item["output"] for item in asked.input if item.get("type") == "function_call_output"]
        self.told = [*map(str, self.seen)]
        # The framework itself refuses an id that a run has used, so each gets its place.
        calls = [
            function_call(tool, arguments, call_id=f"{id}-{len(asked.input)}")
            for tool, id, arguments in self.next_turn()
        ]
        return calls or [assistant_message("Done.")]

    def run(self, text, after, conversation, deps):
        given = [*(after.saved[1] if after else ()), {"role": "user", "content": text}]
        return asyncio.run(self.run_agent(self.agent(conversation), given, conversation, context=deps))

    def go_on(self, stop, deps, **answer):
        async def resume():
            agent = self.agent(stop.conversation)
            state = await RunState.from_string(agent, stop.saved[0])
            for interruption in state.get_interruptions():
                state.approve(interruption, **answer)
            return await self.run_agent(agent, state, stop.conversation)

        return asyncio.run(resume())

    async def run_agent(self, agent, given, conversation="t", **more):
        more["run_config"] = RunConfig(tracing_disabled=True)
        if self.streamed:
            result = Runner.run_streamed(agent, given, **more)
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(agent, given, **more)
        saved = result.to_state().to_string() if result.interruptions else None, result.to_input_list()
        return Stop(bool(result.interruptions), self.guard.requests(result), saved, conversation)
