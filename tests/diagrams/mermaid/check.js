// Reads a JSON list of diagrams on stdin. For each it prints the SVG that Mermaid 13 draws, and
// the number of edges that Mermaid 11, which has another parser and cannot draw here, finds.
import { readFileSync } from "node:fs";
import { JSDOM } from "jsdom";
import mermaid from "mermaid";

globalThis.window = new JSDOM("").window;
globalThis.document = window.document;
const { default: older } = await import("mermaid-11");

const results = [];
for (const text of JSON.parse(readFileSync(0, "utf8"))) {
  try {
    await older.parse(text);
    const { db } = await older.mermaidAPI.getDiagramFromText(text);
    const { svg } = await mermaid.render("id", text);
    results.push({ edges: db.getEdges().length, svg });
  } catch (error) {
    results.push({ error: String(error) });
  }
}
console.log(JSON.stringify(results));
