// Reads a JSON list of diagrams on stdin. For each it prints the SVG that Mermaid 13 draws, and
// the number of edges that Mermaid 11, which has another parser and cannot draw here, finds.
import { readFileSync } from "node:fs";
import { JSDOM } from "jsdom";
import mermaid from "mermaid";

globalThis.window = new JSDOM("").window;
globalThis.document = window.document;
const { default: older } = await import("mermaid-11");

const MOST_EDGES_DRAWN = 100; // Both parse a larger diagram, but its layout takes many seconds.

const results = [];
for (const text of JSON.parse(readFileSync(0, "utf8"))) {
  try {
    await older.parse(text);
    const { db } = await older.mermaidAPI.getDiagramFromText(text);
    const edges = db.getEdges().length;
    await mermaid.parse(text);
    const { svg } = edges > MOST_EDGES_DRAWN ? {} : await mermaid.render("id", text);
    results.push({ edges, svg });
  } catch (error) {
    results.push({ error: String(error) });
  }
}
console.log(JSON.stringify(results));
