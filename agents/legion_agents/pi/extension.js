// Makes a `pi --mode rpc` one of Legion's agents. The engine's end of this is legion_core/backends/pi_session.py.
//
// Pi waits for the engine before each model call and each tool call. It asks with a dialog, whose title no model knows.

export default function (pi) {
  const channel = process.env.LEGION_PI_CHANNEL;
  delete process.env.LEGION_PI_CHANNEL;
  let system = "";
  let defaultThinking;

  // With no answer, Pi would go on unchecked.
  async function ask(ctx, question) {
    const answer = await ctx.ui.input(channel, JSON.stringify(question), { signal: ctx.signal });
    if (answer !== undefined) return JSON.parse(answer);
    ctx.abort();
  }

  function forward(spec) {
    pi.registerTool({
      ...spec,
      label: spec.name,
      executionMode: "sequential",
      async execute(id, args, _signal, _onUpdate, ctx) {
        const result = await ask(ctx, { want: "result", id, name: spec.name, arguments: args });
        if (!result) throw new Error("Interrupted.");
        return result;
      },
    });
  }

  async function setUp(setup, ctx) {
    defaultThinking ??= pi.getThinkingLevel();
    if (ctx.model?.provider !== setup.provider || ctx.model.id !== setup.model) {
      const model = ctx.modelRegistry.find(setup.provider, setup.model);
      if (!model || !(await pi.setModel(model))) throw new Error(`Pi cannot use ${setup.provider}/${setup.model}.`);
    }
    pi.setThinkingLevel(setup.thinking ?? defaultThinking);
    system = setup.system;
    setup.tools.forEach(forward);

    const here = pi.getCommands().find((command) => command.name === "legion-setup").sourceInfo.path;
    const wanted = (name) => (setup.wanted?.includes(name) ?? true) && !setup.denied.includes(name.toLowerCase());
    const extra = pi
      .getAllTools()
      .filter(({ name, sourceInfo }) => sourceInfo.path !== here && sourceInfo.source !== "builtin" && wanted(name))
      .map((tool) => tool.name);
    pi.setActiveTools([...setup.tools.map((tool) => tool.name), ...extra]);
    return { tools: extra, window: ctx.model.contextWindow };
  }

  pi.registerCommand("legion-setup", {
    description: "Take the model, prompt and tools that Legion gives",
    async handler(text, ctx) {
      const outcome = await setUp(JSON.parse(text), ctx).catch((error) => ({ error: error.message }));
      ctx.ui.setStatus(channel, JSON.stringify(outcome));
    },
  });

  pi.on("before_agent_start", () => ({ systemPrompt: system }));

  // The ledger says what the model reads. Pi's own copy of a reply is preferred: it may hold more for the provider.
  pi.on("context", async (event, ctx) => {
    const isReply = (message) => message.role === "assistant";
    const own = new Map(event.messages.filter(isReply).map((reply) => [reply.timestamp, reply]));
    const messages = (await ask(ctx, { want: "context" })) ?? [];
    return { messages: messages.map((message) => (isReply(message) && own.get(message.timestamp)) || message) };
  });

  // So that every agent on this provider obeys its Retry-After.
  pi.on("after_provider_response", async ({ status, headers }, ctx) => {
    if (status >= 400) await ask(ctx, { want: "notice", status, headers });
  });

  pi.on("tool_call", async (event, ctx) => {
    const call = { id: event.toolCallId, name: event.toolName, nested: Boolean(event.parentToolCallId) };
    if (await ask(ctx, { want: "leave", ...call })) return undefined;
    return { block: true, reason: "Legion does not let Pi make this call." };
  });

  // Each would be a model call that no cost cap had allowed.
  pi.on("session_before_compact", () => ({ cancel: true }));
  pi.on("cache_warming_decision", () => ({ action: "stop" }));
}
