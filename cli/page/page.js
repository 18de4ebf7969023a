"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const find = (selector) => document.querySelector(selector);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

// All text enters the page here, and only ever as text.
function add(parent, tag, attributes = {}, text = "") {
  const space = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const element = parent.appendChild(document.createElementNS(space, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

// Graphs. Graphviz laid out each module with all its children folded.

const BOX_HEIGHT = 36;
const HEADING = 26;
const MARGIN = 10;
const LETTER_WIDTH = 7.2;
const unfolded = new Set();

// A map of one axis that keeps the order of all points, and gives each span [start, end] at least the room it needs.
function stretcher(spans) {
  const cuts = [...new Set(spans.flatMap((span) => [span.start, span.end]))].sort((a, b) => a - b);
  const grown = spans.filter((span) => span.room > span.end - span.start + 1);
  const pieces = cuts.slice(1).map((end, i) => {
    const over = grown.filter((span) => span.start <= cuts[i] && end <= span.end);
    return { start: cuts[i], end, gain: Math.max(0, ...over.map((span) => span.room / (span.end - span.start) - 1)) };
  }).filter((piece) => piece.gain > 0);
  return (at) => at + sum(pieces.map(({ start, end, gain }) => gain * (Math.min(Math.max(at, start), end) - start)));
}

function layOut(boxes, module) {
  const [, , width, height] = module.bounds.split(",").map(Number);
  const point = (text) => text.split(",").map((number, axis) => (axis === 0 ? +number : height - number));
  const children = module.children.map(([index, position, inches]) => {
    const box = boxes[index];
    const inner = box.children && unfolded.has(box.path) ? layOut(boxes, box) : null;
    const folded = [inches * 72, BOX_HEIGHT];
    const size = inner ? [Math.max(folded[0], inner.size[0] + 2 * MARGIN), inner.size[1] + HEADING + MARGIN] : folded;
    return { box, inner, folded, size, centre: point(position) };
  });
  const spanOf = ({ centre, folded, size }, axis) => (
    { start: centre[axis] - folded[axis] / 2, end: centre[axis] + folded[axis] / 2, room: size[axis] });
  const maps = [0, 1].map((axis) => stretcher(children.map((child) => spanOf(child, axis))));
  const moved = (place) => place.map((at, axis) => maps[axis](at));
  for (const child of children) {
    const spans = [spanOf(child, 0), spanOf(child, 1)];
    child.centre = spans.map(({ start, end }, axis) => (maps[axis](start) + maps[axis](end)) / 2);
  }
  // An edge runs from centre to centre, under the boxes, through the corners of Graphviz's route.
  const edges = module.edges.map(([from, to, route]) => {
    const corners = route.split(" ").filter((_, i) => i % 3 === 0).map(point).map(moved);
    const border = ({ centre, size }, toward) => [centre[0], centre[1] + Math.sign(toward[1] - centre[1]) * size[1] / 2];
    return [border(children[from], corners[1]), ...corners.slice(1, -1), border(children[to], corners.at(-2))];
  });
  return { children, edges, size: moved([width, height]) };
}

function draw(parent, layout, left, top) {
  const group = add(parent, "g", { transform: `translate(${left} ${top})` });
  for (const edge of layout.edges) add(group, "path", { d: `M${edge.join(" L")}` });
  for (const { box, inner, size: [width, height], centre: [x, y] } of layout.children) {
    const kind = box.children ? "module" : box.title.includes("+") ? "op fused" : "op";
    const node = add(group, "g", { class: kind, transform: `translate(${x} ${y - height / 2})` });
    const frame = add(node, "rect", { x: -width / 2, width, height });
    add(frame, "title", {}, box.children ? box.path : `${box.title}\n${box.path}`);
    const letters = Math.floor(width / LETTER_WIDTH) - 1;
    const fitted = (text) => (text.length > letters ? `${text.slice(0, letters - 1)}…` : text);
    add(node, "text", { y: 15 }, fitted(box.children ? `${inner ? "▾" : "▸"} ${box.title}` : box.title));
    if (inner) draw(node, inner, -inner.size[0] / 2, HEADING);
    else add(node, "text", { y: 29, class: "detail" }, box.children ? `${box.ops} op${box.ops === 1 ? "" : "s"}` : fitted(box.detail));
    if (!box.children) continue;
    frame.addEventListener("click", () => {
      if (!unfolded.delete(box.path)) unfolded.add(box.path);
      drawGraphs();
    });
  }
}

function drawGraphs() {
  for (const [side, boxes] of Object.entries(data.graphs)) {
    const canvas = find(`#${side}`);
    const layout = layOut(boxes, boxes[0]);
    const [old, top] = [canvas.firstChild, canvas.scrollTop];
    draw(add(canvas, "svg", { width: layout.size[0] + 2, height: layout.size[1] + 2 }), layout, 1, 1);
    old?.remove();
    canvas.scrollTo((canvas.scrollWidth - canvas.clientWidth) / 2, top);
  }
}

function showGraphs() {
  const modules = Object.values(data.graphs).flat().filter((box) => box.children);
  find("#unfold").addEventListener("click", () => { modules.forEach((box) => unfolded.add(box.path)); drawGraphs(); });
  find("#fold").addEventListener("click", () => { unfolded.clear(); drawGraphs(); });
  // A module that holds nearly everything would hide it all.
  const total = data.graphs.before.filter((box) => !box.children).length;
  data.graphs.before.filter((box) => box.ops > 0.8 * total).forEach((box) => unfolded.add(box.path));
  drawGraphs();
}

// Passes.

function showPasses() {
  const busy = data.report.passes.filter((pass) => pass.rewrites + pass.declined.length > 0);
  for (const pass of busy) {
    const details = add(find("#passes"), "details");
    const summary = add(details, "summary");
    add(summary, "b", {}, pass.name);
    add(summary, "span", {}, `${pass.rewrites} rewritten`);
    if (pass.declined.length > 0) add(summary, "span", { class: "warning" }, `, ${pass.declined.length} declined`);
    const list = add(details, "ul");
    for (const { origin, line, reason } of [...pass.declined, ...pass.rewritten]) {
      const item = add(list, "li");
      add(item, "code", {}, origin);
      if (line) add(item, "span", { class: "hint" }, ` ${line}`);
      if (reason) add(item, "span", { class: "warning" }, ` ${reason}`);
    }
  }
  add(find("#passes"), "p", { class: "hint" }, `${data.report.passes.length - busy.length} more found nothing to do.`);
}

// Layers.

const COLUMNS = { path: "Module", kernel: "Kernel", before: "Before, ms", after: "After, ms", error: "Error" };

function drawLayers(rows) {
  const body = find("#layers tbody");
  const longest = Math.max(...rows.flatMap((row) => [row.before, row.after]));
  body.replaceChildren();
  for (const row of rows) {
    const line = add(body, "tr");
    add(add(line, "td"), "code", {}, row.path);
    add(line, "td", {}, row.kernel);
    for (const time of [row.before, row.after]) {
      add(line, "td", { class: "time", style: `--share: ${100 * time / longest}%` }, time > 0 ? time.toFixed(3) : "");
    }
    add(line, "td", {}, "error" in row ? `${row.rescaled ? "* " : ""}${row.error.toExponential(1)}` : "");
  }
}

function showLayers() {
  for (const [key, heading] of Object.entries(COLUMNS)) {
    // Names go back to the model's order, and numbers put the largest first.
    const order = key === "path" ? () => 0 : key === "kernel" ? (a, b) => b.kernel.localeCompare(a.kernel)
      : (a, b) => (b[key] ?? -1) - (a[key] ?? -1);
    add(find("#layers thead tr"), "th", {}, heading).addEventListener("click", () => drawLayers([...data.layers].sort(order)));
  }
  drawLayers(data.layers);
}

// The page.

const percent = (share) => `${(Math.floor(1000 * share) / 10).toFixed(1)}%`;

function showSummary() {
  const { config, report } = data;
  const [before, after] = [report.ops_before, report.ops_after].map((ops) => sum(Object.values(ops)));
  const error = report.error === null ? "" : ` The error is ${report.error.toExponential(1)}.`;
  document.title = find("#model").textContent = data.model;
  add(find("#summary"), "span", {}, `${before} ops became ${after}, for the ${config.target} target in ${config.precision}.${error}`);
  if (!data.passed) add(find("#summary"), "b", { class: "warning" }, " Verification failed, and no module was written.");
  if (report.coverage) {
    add(find("#summary"), "span", { id: "coverage" }, ` Compiled: ${percent(report.coverage.compiled)} of the layers' work.`);
    const list = add(find("header"), "ul", { id: "left" });
    for (const { origin, op, share, reason, remedy } of report.coverage.left.slice(0, 8)) {
      const item = add(list, "li");
      add(item, "code", {}, origin);
      add(item, "span", {}, ` (${op}, ${percent(share)}): ${reason}; ${remedy}`);
    }
  }
  for (const warning of report.warnings) add(find("header"), "p", { class: "warning" }, `Warning: ${warning}.`);
}

showSummary();
showPasses();
for (const [part, show] of Object.entries({ graphs: showGraphs, layers: showLayers })) {
  if (typeof data[part] !== "string") show();
  else {
    find(`#${part}`).replaceChildren(find(`#${part} h2`));
    add(find(`#${part}`), "p", { class: "warning" }, `Not available: ${data[part]}.`);
  }
}
