// The plan as a graph, left to right. It is laid out once for each plan, and after that only recoloured.

import { fill, h, svg } from "./dom.js";
import { mark, words } from "./parts.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN, LANE] = [176, 54, 48, 16, 20, 14];
const MOST_ROWS = 14; // a larger group wraps into several columns
const MOST_TELLING = ["unknown", "waiting_human", "running", "failed"];
const MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function layOut({ nodes, groups }) {
  const follows = new Map(nodes.map((node) => [node.id, node.follows]));
  const places = new Map();
  const rowsFor = (size) => Math.ceil(size / Math.ceil(size / Math.max(MOST_ROWS, Math.ceil(Math.sqrt(size * 1.5)))));
  const tallest = Math.max(1, ...groups.map((group) => rowsFor(group.length)));
  let column = 0;
  groups.forEach((group, level) => {
    const middle = (id) =>
      follows.get(id).reduce((sum, other) => sum + places.get(other).y, 0) / (follows.get(id).length || 1);
    const rows = rowsFor(group.length);
    const sorted = group.map((id) => [id, middle(id)]).sort((a, b) => a[1] - b[1]);
    // Under its parents where there is room, so that a chain runs straight.
    const wanted = level
      ? sorted.reduce((sum, [, y]) => sum + y, 0) / group.length - MARGIN - ((rows - 1) * (HEIGHT + DOWN)) / 2
      : 0;
    const top = MARGIN + Math.max(0, Math.min(wanted, (tallest - rows) * (HEIGHT + DOWN)));
    sorted.forEach(([id], index) => {
      const at = column + Math.floor(index / rows);
      places.set(id, { x: MARGIN + at * (WIDTH + ACROSS), y: top + (index % rows) * (HEIGHT + DOWN), column: at });
    });
    column += Math.ceil(group.length / rows);
  });
  return {
    places,
    width: 2 * MARGIN + column * (WIDTH + ACROSS) - ACROSS,
    height: 2 * MARGIN + tallest * (HEIGHT + DOWN) - DOWN,
  };
}

// An edge that spans columns runs along the gap under its source, so that it is not taken for an edge of the steps between.
function route(from, to) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x - 2, to.y + HEIGHT / 2];
  const bend = (xa, ya, xb, yb) => `C${(xa + xb) / 2} ${ya} ${(xa + xb) / 2} ${yb} ${xb} ${yb}`;
  if (to.column - from.column === 1) return `M${x1} ${y1}${bend(x1, y1, x2, y2)}`;
  const lane = from.y + HEIGHT + DOWN / 2;
  const [xa, xb] = [x1 + ACROSS - LANE, to.x - ACROSS + LANE];
  return `M${x1} ${y1}${bend(x1, y1, xa, lane)}H${xb}${bend(xb, lane, x2, y2)}`;
}

export function graphView(onSelect) {
  const [canvas, sizer] = [h("div.canvas"), h("div.sizer")];
  const viewport = h("div.viewport", sizer);
  let [shape, layout, scale, boxes, edges, inView, isZoomed] = [null, null, 1, new Map(), [], null, false];

  function zoom(wanted) {
    const middle = [
      (viewport.scrollLeft + viewport.clientWidth / 2) / scale,
      (viewport.scrollTop + viewport.clientHeight / 2) / scale,
    ];
    scale = Math.min(1.5, Math.max(0.04, wanted));
    canvas.style.transform = `scale(${scale})`;
    canvas.classList.toggle("far", scale < 0.45);
    Object.assign(sizer.style, { width: `${layout.width * scale}px`, height: `${layout.height * scale}px` });
    viewport.scrollTo(middle[0] * scale - viewport.clientWidth / 2, middle[1] * scale - viewport.clientHeight / 2);
  }
  const fitting = () => Math.min(1, (viewport.clientWidth - 2) / layout.width, (innerHeight * 0.68) / layout.height);

  function move(event, id) {
    if (!MOVES[event.key]) return;
    event.preventDefault();
    const [[dx, dy], here] = [MOVES[event.key], layout.places.get(id)];
    const ahead = [...layout.places].filter(
      ([, it]) => it.column === here.column + dx && (!dy || (it.y - here.y) * dy > 0),
    );
    const [nearest] = ahead.sort((a, b) => Math.abs(a[1].y - here.y) - Math.abs(b[1].y - here.y));
    if (nearest) boxes.get(nearest[0]).focus();
  }

  function draw(graph) {
    layout = layOut(graph);
    const takeTabStop = (event) => boxes.forEach((box) => (box.tabIndex = box === event.target ? 0 : -1));
    boxes = new Map(
      graph.nodes.map(({ id }, index) => {
        const { x, y } = layout.places.get(id);
        const style = { left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` };
        const handlers = { onclick: () => onSelect?.(id), onkeydown: (event) => move(event, id), onfocus: takeTabStop };
        return [id, h("button", { type: "button", style, tabindex: index ? -1 : 0, "data-step": id, ...handlers })];
      }),
    );
    edges = graph.nodes.flatMap((node) =>
      node.follows.map((from) => {
        const d = route(layout.places.get(from), layout.places.get(node.id));
        return {
          from,
          to: node.id,
          path: svg("path.edge", { d, class: !node.needs.includes(from) && "loose", "marker-end": "url(#tip)" }),
        };
      }),
    );
    canvas.classList.toggle("crowded", edges.length > 150);
    const tip = svg(
      "marker",
      {
        id: "tip",
        viewBox: "0 0 8 8",
        refX: 7,
        refY: 4,
        markerWidth: 8,
        markerHeight: 8,
        markerUnits: "userSpaceOnUse",
        orient: "auto",
      },
      svg("path", { d: "M0 0L8 4L0 8z" }),
    );
    fill(
      sizer,
      fill(
        canvas,
        svg(
          "svg",
          { width: layout.width, height: layout.height, "aria-hidden": "true" },
          tip,
          edges.map((edge) => edge.path),
        ),
        [...boxes.values()],
      ),
    );
  }

  function update(graph, selected) {
    const next = JSON.stringify(graph.nodes.map((node) => [node.id, node.follows, node.needs]));
    const isNew = next !== shape;
    if (isNew) ((shape = next), draw(graph));
    for (const node of graph.nodes) {
      const [box, state] = [boxes.get(node.id), node.state ?? "pending"];
      const about = [
        node.source?.at,
        node.tool !== node.id && !(node.source && !node.tool) && (node.does ?? node.tool),
        node.items?.join("/"),
        node.risk && node.risk !== "low" && `${node.risk} risk`,
      ]
        .filter(Boolean)
        .join(" · ");
      box.className = `node is-${state}`;
      box.setAttribute("aria-pressed", node.id === selected);
      if (box.title === (box.title = [node.id, about, node.state && words(state)].filter(Boolean).join(", "))) continue;
      fill(
        box,
        h("span.mark", { "aria-hidden": "true" }, mark(state)),
        h("span.name", node.id),
        h("span.about", about),
        node.state && h("span.unseen", words(state)),
      );
    }
    const onward = new Map(graph.critical_path.map((id, index) => [id, graph.critical_path[index + 1]]));
    for (const { from, to, path } of edges) {
      path.classList.toggle("critical", onward.get(from) === to);
      path.classList.toggle("near", selected === from || selected === to);
    }
    const busy = MOST_TELLING.map((state) => graph.nodes.find((node) => node.state === state)).find(Boolean);
    const was = inView;
    inView = boxes.has(selected) ? selected : (busy?.id ?? (boxes.has(was) ? was : graph.nodes[0].id));
    if (isNew) arrange();
    else if (inView !== was && (isFollowing || inView === selected)) reveal();
  }

  function reveal() {
    const { x, y } = layout.places.get(inView);
    const [left, top] = [x * scale - viewport.scrollLeft, y * scale - viewport.scrollTop];
    if (
      left >= 0 &&
      top >= 0 &&
      left + WIDTH * scale <= viewport.clientWidth &&
      top + HEIGHT * scale <= viewport.clientHeight
    )
      return;
    viewport.scrollTo((x + WIDTH / 2) * scale - viewport.clientWidth / 2, y * scale - viewport.clientHeight / 2);
  }

  // The view follows the run until a person moves it.
  function setFollowing(wanted) {
    follow.setAttribute("aria-pressed", (isFollowing = wanted));
    if (wanted && layout) reveal();
  }

  // All of it if that can be read, or if it is a block whose colours tell the story. Otherwise, where the action is.
  function arrange() {
    if (!layout || !viewport.clientWidth) return;
    if (isZoomed) return zoom(scale);
    zoom(fitting() > 0.6 || (boxes.size > 60 && fitting() > 0.15) ? fitting() : 0.85);
    reveal();
  }

  let isFollowing = true;
  const follow = h(
    "button.small",
    {
      type: "button",
      "aria-pressed": "true",
      title: "Keep the running or failed step in view",
      onclick: () => setFollowing(!isFollowing),
    },
    "Follow",
  );
  viewport.addEventListener(
    "wheel",
    (event) => (event.deltaX || event.shiftKey || viewport.scrollHeight > viewport.clientHeight) && setFollowing(false),
    { passive: true },
  );
  viewport.addEventListener("touchmove", () => setFollowing(false), { passive: true });
  viewport.addEventListener("pointerdown", (event) => event.target === viewport && setFollowing(false)); // on a scroll bar
  const control = (text, label, act) =>
    h("button.small", { type: "button", "aria-label": label, onclick: () => ((isZoomed = true), act()) }, text);
  const legend = h(
    "p.legend.muted.small",
    h("span.key.critical", "critical path"),
    h("span.key.loose", "runs after, however that ends"),
  );
  const controls = h(
    "div.actions",
    onSelect && follow,
    control("−", "Zoom out", () => zoom(scale / 1.4)),
    control("+", "Zoom in", () => zoom(scale * 1.4)),
    control("Fit", null, () => zoom(fitting())),
  );
  const foot = h("div.foot", legend, controls);
  new ResizeObserver(() => requestAnimationFrame(arrange)).observe(foot); // as wide as the viewport, and not sized by the zoom
  return {
    element: h(
      "div.graph",
      { role: "group", "aria-label": "The plan. Arrow keys move between steps." },
      viewport,
      foot,
    ),
    update,
  };
}
