// Two agents on the Vercel AI SDK. Prints the usage that the SDK itself counted for each.
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";
import { provider } from "./tracing.ts";

const openai = createOpenAICompatible({ name: "openai", baseURL: process.argv[2], includeUsage: true });
const findOrder = tool({
  inputSchema: z.object({ order_id: z.string() }),
  execute: async () => {
    await provider.forceFlush(); // so that each trace comes in several batches
    return "It left Tromsø on Monday.";
  },
});
const options = {
  model: openai("gpt-4o-mini"),
  prompt: "Where is order A-1042?",
  tools: { find_order: findOrder },
  stopWhen: stepCountIs(5),
};

const generated = await generateText({ ...options, telemetry: { functionId: "support" } });
const streamed = streamText({ ...options, telemetry: { functionId: "streamer" } });
await streamed.consumeStream();
console.log(JSON.stringify({ support: generated.totalUsage, streamer: await streamed.totalUsage }));
await provider.shutdown();
