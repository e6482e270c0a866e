// Reads a JSON list of diagrams on stdin, and prints what Mermaid's parser makes of each.
import { readFileSync } from "node:fs";
import { JSDOM } from "jsdom";

globalThis.window = new JSDOM("").window;
globalThis.document = window.document;
const { default: mermaid } = await import("mermaid");

const results = [];
for (const text of JSON.parse(readFileSync(0, "utf8"))) {
  try {
    await mermaid.parse(text);
    const { db } = await mermaid.mermaidAPI.getDiagramFromText(text);
    results.push({
      nodes: [...db.getVertices().values()].map((node) => node.text),
      boxes: db.getSubGraphs().map((box) => box.title),
      edges: db.getEdges().map((edge) => edge.text),
    });
  } catch (error) {
    results.push({ error: String(error) });
  }
}
console.log(JSON.stringify(results));
